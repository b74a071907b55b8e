"""Training: one trainer, and a folder for each algorithm behind the learner interface."""
