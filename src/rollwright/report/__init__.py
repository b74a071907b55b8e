"""One HTML page about an experiment, a trainer's logs or a comparison."""
