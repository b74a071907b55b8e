"""A success classifier: learned from a dataset's frames, and used as a run's reward."""
