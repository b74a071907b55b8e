"""Playing a recorded episode again."""
