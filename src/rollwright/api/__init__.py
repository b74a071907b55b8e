"""`rollwright.run` and `rollwright.load_results`: what the command does, for a program."""
