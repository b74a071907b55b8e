"""The output folder: write it, read it, merge it."""
