"""Weights & Biases, MLflow and users' writers. Each has a process of its own, which only reads the folder."""
