"""Imitation: behaviour cloning from datasets."""
