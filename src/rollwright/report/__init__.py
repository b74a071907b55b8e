"""One HTML page about an experiment, a trainer's logs or a comparison."""

__all__: list[str] = []
