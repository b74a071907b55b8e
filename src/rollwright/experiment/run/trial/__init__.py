"""Playing a trial, in the one process that holds its env and all its policies."""
