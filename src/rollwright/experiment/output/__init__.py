"""Writing the output folder."""
