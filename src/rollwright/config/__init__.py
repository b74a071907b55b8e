"""YAML in, typed values or a located error out."""

__all__: list[str] = []
