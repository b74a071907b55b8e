"""The robot file."""
