"""The `lerobot` driver."""
