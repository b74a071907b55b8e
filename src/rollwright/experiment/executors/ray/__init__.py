"""Runs as Ray tasks, with no shared disk."""
