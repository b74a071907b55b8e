"""A scripted operator for the `pick` task."""
