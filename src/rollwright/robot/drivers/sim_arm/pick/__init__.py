"""The `pick` task: put a cube in a bowl, with contacts."""
