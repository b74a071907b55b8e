"""A YAML file whose values can be merged, overridden and validated without losing their lines."""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rollwright.config.faults import joined, located
from rollwright.config.nodes import ConfigError, Node, build, merge, put
from rollwright.config.overrides import apply_override
from rollwright.config.parser import MAX_BYTES, parse
from rollwright.config.schema import refuse_booleans_as_numbers

__all__ = ["ConfigError", "Document", "parse_document", "read_document"]

T = TypeVar("T")


@dataclass(frozen=True)
class Document:
    """Every method returns a new document. Errors name a value by the place where it was written."""

    root: Node
    text: str
    """The whole file as read, without overrides."""

    @property
    def data(self) -> Any:
        """A fresh copy in plain dicts, lists and scalars. Keys are always text."""
        return self.root.plain()

    def error(self, keys: Sequence[str | int], message: str) -> ConfigError:
        """An error about the value at `keys`, or at its nearest parent's line if it is absent."""
        return self.root.find(tuple(keys)).error(message)

    def validate(self, model: type[T] | TypeAdapter[T]) -> T:
        """Return the typed value, or raise a ConfigError with a line for each fault."""
        # Checked here too, as free-form values such as `kwargs` must survive strict JSON.
        if not_finite := [
            node.locate(f"expected a finite number, got {node.value}")
            for _, node in self.root.walk()
            if isinstance(node.value, float) and not math.isfinite(node.value)
        ]:
            raise joined(not_finite)
        adapter = model if isinstance(model, TypeAdapter) else TypeAdapter(model)
        try:
            value = adapter.validate_python(self.data)
            refuse_booleans_as_numbers(self.data, value)
        except ValidationError as error:
            raise located(error, self.root) from None
        return value

    def at(self, *keys: str | int) -> Document:
        """The part under `keys`; an empty mapping if there is none."""
        return replace(self, root=self.root.find(keys))

    def merged_over(self, base: Document) -> Document:
        """This document's values win. Lists, a null, and a mapping of another `type` replace the base's."""
        top = replace(self.root, value={}) if self.root.value is None else self.root
        if base.root.value is not None and not isinstance(base.root.value, dict):
            raise base.error((), "expected keys and values")
        return replace(self, root=merge(top, base.root))

    def without(self, *keys: str) -> Document:
        """Drop these top-level keys."""
        if not isinstance(self.root.value, dict):
            return self
        kept = {key: node for key, node in self.root.value.items() if key not in keys}
        return replace(self, root=replace(self.root, value=kept))

    def with_value(self, keys: Sequence[str | int], value: Any, origin: str = "") -> Document:
        """Set one value, which errors place at `origin`. A Document as the value keeps its own lines."""
        path = (*self.root.keys, *keys)
        new = value.root if isinstance(value, Document) else build(value, origin, path)
        return replace(self, root=put(self.root, tuple(keys), new))

    def with_overrides(self, overrides: Iterable[str]) -> Document:
        """Apply each `a.b=1` in turn. A number among the keys picks an item of a list."""
        root = self.root
        for override in overrides:
            root = apply_override(root, override)
        return replace(self, root=root)


def parse_document(text: str, name: str) -> Document:
    """Parse YAML that errors will call `name`. Its top level must be a mapping."""
    root = parse(text, lambda line: f"{name}:{line}")
    if not isinstance(root.value, dict):
        found = (
            "an empty file" if root.value is None else "a list" if type(root.value) is list else "one value"
        )
        raise root.error(f"expected keys and values (`key: value`), got {found}")
    return Document(root, text)


def read_document(path: str | os.PathLike[str]) -> Document:
    """Read a YAML file in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark."""
    name = os.fspath(path)
    file_itself = Node(None, name, ())
    try:
        with open(name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise file_itself.error(f"cannot read the file: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_BYTES:
        raise file_itself.error(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:  # YAML's encodings, and their marks, are those of JSON
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        found = f"not {error.encoding.upper()} text (byte 0x{error.object[error.start]:02x})"
        raise Node(None, f"{name}:{line}", ()).error(f"{found}; save the file as UTF-8") from None
    return parse_document(text, name)
