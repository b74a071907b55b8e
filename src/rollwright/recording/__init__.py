"""Recorders: observers of the rollout loop that write what happened to files."""
