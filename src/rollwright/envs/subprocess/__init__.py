"""Gymnasium envs stepped in worker processes."""
