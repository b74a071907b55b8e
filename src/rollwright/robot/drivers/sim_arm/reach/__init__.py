"""The `reach` task: bring the tip to a ball. Nothing collides."""
