"""YAML in, typed values or a located error out."""
