"""Datasets as a learner's rows: the key `train.data`, its episodes, and whether they fit the env."""
