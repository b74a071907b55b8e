"""Values that remember where they were written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rollwright.errors import UsageError
from rollwright.text import printable

Keys = tuple[str | int, ...]


class ConfigError(UsageError):
    """A file or an override is wrong. Each line of the message names the place, the key and the fault."""


@dataclass(frozen=True, slots=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes. Never changed once built, so aliases can share it."""

    value: Any
    origin: str  # "file:line", or the override that set it
    keys: Keys  # its path there, which a merge doesn't change

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def child(self, key: str | int) -> Node | None:
        if isinstance(self.value, dict):
            return self.value.get(key)
        if isinstance(self.value, list) and isinstance(key, int) and 0 <= key < len(self.value):
            return self.value[key]
        return None

    def find(self, keys: Keys) -> Node:
        """The node at `keys`. An absent one is an empty mapping, placed where its nearest parent is."""
        node = self
        for key in keys:
            node = node.child(key) or Node({}, node.origin, (*node.keys, key))
        return node

    def walk(self, keys: Keys = ()) -> Iterator[tuple[Keys, Node]]:
        """This node and all below it, in written order, each with its path from here."""
        yield keys, self
        if isinstance(self.value, dict | list):
            for key, node in self.value.items() if isinstance(self.value, dict) else enumerate(self.value):
                yield from node.walk((*keys, key))

    def locate(self, message: str) -> str:
        """One line: `file:line: a.b[0]: message`."""
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{shorten(key)}" for key in self.keys)
        parts = (self.origin, path.removeprefix("."), message)
        return printable(": ".join(part for part in parts if part))

    def error(self, message: str) -> ConfigError:
        """Further lines of the message are indented, so that none can pass for another error."""
        first, *further = message.split("\n")
        return ConfigError("\n  ".join([self.locate(first), *map(printable, further)]))


def shorten(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


def build(value: Any, origin: str, keys: Keys) -> Node:
    """Nodes for a plain value, all from one origin."""
    if isinstance(value, dict):
        value = {key: build(item, origin, (*keys, key)) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [build(item, origin, (*keys, index)) for index, item in enumerate(value)]
    return Node(value, origin, keys)


def merge(top: Node, base: Node) -> Node:
    """Mappings merge key by key; anything else, and a mapping of another `type`, replaces the base."""
    if not (isinstance(top.value, dict) and isinstance(base.value, dict)):
        return top
    if "type" in top.value and "type" in base.value and top.value["type"].value != base.value["type"].value:
        return top
    merged = dict(base.value)
    for key, node in top.value.items():
        merged[key] = merge(node, merged[key]) if key in merged else node
    return replace(top, value=merged)


def put(node: Node, keys: Keys, new: Node) -> Node:
    """A copy of `node` with `new` at `keys`. Absent mappings on the way are made."""
    if not keys:
        return new
    key, child = keys[0], node.child(keys[0])
    name = ".".join(map(str, node.keys)) or "the file"
    if isinstance(node.value, list):
        if child is None or not isinstance(key, int):
            raise new.error(f"{name} is a list of {len(node.value)}, counted from 0; it has no item {key!r}")
        return replace(node, value=[*node.value[:key], put(child, keys[1:], new), *node.value[key + 1 :]])
    if node.value is not None and not isinstance(node.value, dict):
        raise new.error(f"{name} is a single value, so it has no key {key!r}")
    child = child or Node(None, new.origin, (*node.keys, key))
    return replace(node, value={**(node.value or {}), key: put(child, keys[1:], new)})
