"""`a.b=1` on the command line."""

from __future__ import annotations

import re

from rollwright.config.nodes import Keys, Node, put, shorten
from rollwright.config.parser import MAX_DEPTH, parse, scalar

_PART = r'"[^"]+"|[^."=]+'
_OVERRIDE = re.compile(rf"((?:{_PART})(?:\.(?:{_PART}))*)=(.*)", re.DOTALL)


def apply_override(root: Node, override: str) -> Node:
    origin = f"override {shorten(override)}"
    place = Node(None, origin, ())
    found = _OVERRIDE.fullmatch(override)
    if not found:
        raise place.error("expected KEY=VALUE, with dots between keys")
    parts, text = re.findall(_PART, found[1]), found[2].strip()
    if len(parts) > MAX_DEPTH:
        raise place.error(f"nested deeper than the limit of {MAX_DEPTH}")
    if not text:  # most often a shell variable that isn't set
        raise place.error("expected a value after '='; write null for none")
    keys = _resolve(root, parts)
    # Only brackets and quotes start YAML, so that `task=step 1: fold #2` stays the text it looks like.
    new = parse(text, lambda _: origin, keys) if text[0] in "[{\"'" else Node(scalar(text), origin, keys)
    return put(root, keys, new)


def _resolve(node: Node, parts: list[str]) -> Keys:
    """Keys may hold dots: in quotes, when the file has such a key, or in a path like `timing/step.p99_ms`."""
    if not parts:
        return ()
    key: str | int
    names = [part.strip('"') for part in parts]
    present = [n for n in range(len(parts), 0, -1) if node.child(".".join(names[:n]))]
    taken = present[0] if present else 2 if "/" in parts[0] and parts[0] == names[0] else 1
    key = ".".join(names[:taken])
    if isinstance(node.value, list) and re.fullmatch(r"[0-9]{1,9}", key):
        key = int(key)
    return (key, *_resolve(node.find((key,)), parts[taken:]))
