"""Pydantic's errors, placed in the file and said in its terms."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rollwright.config.foreign_keys import EXAMPLES
from rollwright.config.nodes import ConfigError, Keys, Node, shorten
from rollwright.errors import did_you_mean

MAX_SHOWN = 20

_EXPECTED = {
    **dict.fromkeys(["int_type", "int_parsing", "int_from_float"], "a whole number"),
    **dict.fromkeys(["float_type", "float_parsing"], "a number"),
    **dict.fromkeys(["bool_type", "bool_parsing"], "true or false"),
    **dict.fromkeys(["string_type", "path_type"], "text"),
    **dict.fromkeys(["list_type", "tuple_type", "set_type", "frozen_set_type"], "a list"),
    **dict.fromkeys(["dict_type", "model_type", "model_attributes_type", "mapping_type"], "keys and values"),
    "none_required": "null",
}
_CHOICES = ("literal_error", "enum")


def located(error: ValidationError, root: Node) -> ConfigError:
    """One line for each wrong value."""
    places: dict[Keys, list[ErrorDetails]] = {}
    for fault in error.errors():
        places.setdefault(_keys_of(fault, root), []).append(fault)
    parents = {keys[:length] for keys in places for length in range(len(keys))}
    order = {keys: index for index, (keys, _) in enumerate(root.walk())}
    lines = []
    for keys in sorted(places, key=lambda keys: order.get(keys, order.get(keys[:-1], 0))):
        # Pydantic leaves wrong items out of a list's length.
        faults = [f for f in places[keys] if not (f["type"] == "too_short" and keys in parents)]
        # A union fails once for each member. A member that had the right shape says the most.
        specific = [f for f in faults if f["type"] not in _EXPECTED and f["type"] not in _CHOICES]
        if specific:
            lines.append(root.find(keys).locate(_explain(specific[0])))
        elif keys not in parents:
            lines.append(root.find(keys).locate(_mismatch(faults, keys)))
    return joined(lines)


def joined(lines: list[str]) -> ConfigError:
    lines = list(dict.fromkeys(lines))
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"and {len(lines) - MAX_SHOWN:,} more"]
    return ConfigError("\n".join(lines))


def _keys_of(fault: ErrorDetails, root: Node) -> Keys:
    """The fault's path without the names of union members, which pydantic puts among the keys."""
    node, keys, tag_passed = root, [], False
    for index, part in enumerate(fault["loc"]):
        child, tag, last = node.child(part), node.child("type"), index == len(fault["loc"]) - 1
        if tag and tag.value == part and not tag_passed and not last:
            tag_passed = True
        elif child:
            node, tag_passed = child, False
            keys.append(part)
        elif last and fault["type"] == "missing":
            keys.append(part)
    if fault["type"] == "union_tag_invalid":
        keys += [name for name in ("type", "algorithm") if node.child(name)][:1]
    return tuple(keys)


def _show(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return "keys and values" if isinstance(value, dict) else f"a list of {len(value)}"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return shorten(repr(value))


def _nearest(value: Any, quoted_choices: str) -> str:
    return did_you_mean(value, re.findall(r"'([^']*)'", quoted_choices)) if isinstance(value, str) else ""


def _mismatch(faults: list[ErrorDetails], keys: Keys) -> str:
    kinds = dict.fromkeys(_EXPECTED.get(f["type"]) or f["ctx"]["expected"] for f in faults)
    expected, value = " or ".join(kinds), faults[0]["input"]
    hint = _nearest(value, expected)
    name = next((key for key in reversed(keys) if isinstance(key, str)), None)
    if "text" in kinds and isinstance(value, int | float):
        hint = "; put it in quotes"
    elif name in EXAMPLES and isinstance(value, str) and kinds.keys() & {"keys and values", "a list"}:
        hint = f"; write it as in `{EXAMPLES[name]}`"
    elif "keys and values" in kinds and isinstance(value, str) and re.match(r"\w+:\S", value):
        hint = "; put a space after the colon"
    return f"expected {expected}, got {_show(value)}{hint}"


def _explain(fault: ErrorDetails) -> str:
    kind, message, value, context = fault["type"], fault["msg"], fault["input"], fault.get("ctx", {})
    if kind == "missing":
        return "required, but missing"
    if kind == "extra_forbidden":
        return message if message.startswith("unknown key") else "unknown key"
    if kind == "union_tag_invalid":
        choices, tag = context["expected_tags"], context["tag"]
        if isinstance(value, dict):  # pydantic has made text of it
            tag = value.get(context["discriminator"].strip("'"), tag)
        return f"expected one of {choices}, got {_show(tag)}{_nearest(tag, choices)}"
    if kind == "union_tag_not_found":
        return f"needs the key {context['discriminator']}"
    if kind in ("too_short", "too_long"):
        side, limit = ("least", "min_length") if kind == "too_short" else ("most", "max_length")
        return f"expected at {side} {context[limit]} item{'s' * (context[limit] != 1)}, got {_show(value)}"
    if found := re.match(r"(?:Input|String|Value) should (be |have )?(.*)", message):
        wanted = found[2] if found[1] else f"text to {found[2]}"
        number = "a number " if kind.startswith(("greater_than", "less_than")) else ""
        if number and isinstance(value, bool):
            return f"expected a number, got {_show(value)}"
        return f"expected {number}{wanted}, got {_show(value)}"
    return re.sub(r"^(Value error|Assertion failed), ", "", message)
