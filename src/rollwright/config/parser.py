"""YAML text to nodes, within limits.

PyYAML only splits the text into events. Its own loader follows YAML 1.1, where `no` is false, `1:30` is 90
and `1e-3` is text, and it lets a repeated key win in silence. Its composer refuses an anchor that is defined
again, forgets where an alias stood, and has no limit on nesting.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import yaml

from rollwright.config.nodes import ConfigError, Keys, Node, shorten
from rollwright.errors import did_you_mean

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_ALIASES = 1_000
MAX_VALUES = 100_000  # with every alias written out
MAX_NUMBER_LENGTH = 100

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBERS: list[tuple[re.Pattern[str], Callable[[str], float]]] = [
    (re.compile(rf"[-+]?{_DIGITS}"), int),
    (re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+"), lambda text: int(text, 0)),
    (re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
]
_HINTS = {
    "maximum nesting depth": f"the limit of {MAX_DEPTH} levels applies",
    "escape|hexdecimal": "put text with backslashes, such as a Windows path, in single quotes",
    "mapping values are not allowed": "check the indentation, and quote text that holds ': '",
    "did not find expected key": "check the indentation",
    "could not find expected ':'": "write `key: value`, with a space after the colon",
}


def scalar(text: str) -> Any:
    """What unquoted text stands for: YAML 1.2's core schema, with `_` allowed between digits."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) <= MAX_NUMBER_LENGTH:
        for pattern, convert in _NUMBERS:
            if pattern.fullmatch(text):
                return convert(text)
    return text


def parse(text: str, origin_of: Callable[[int], str], keys: Keys = ()) -> Node:
    """Parse one document. `origin_of` names a line, counted from 1; `keys` is the path of the root."""
    try:
        if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
            origin = origin_of(text.count("\n", 0, found.start()) + 1)
            raise Node(None, origin, keys).error(f"YAML does not allow the character {found.group()!r}")
        events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Composer(events, origin_of).document(keys)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n"), origin_of) from None
    except ConfigError:
        raise
    except (ValueError, OverflowError):  # without libyaml, from an escape such as "\U00110000"
        origin = origin_of(text.count("\n", 0, max(text.find("\\U"), 0)) + 1)
        raise Node(None, origin, keys).error("not valid YAML: an escape names no character") from None


def _syntax_error(
    error: yaml.MarkedYAMLError, lines: list[str], origin_of: Callable[[int], str]
) -> ConfigError:
    line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != line:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if re.match(r" *\t", lines[line]):
        message += "; indent with spaces, not tabs"
    elif lines[line].startswith("```"):
        message += "; remove the Markdown fence around the text"
    elif pasted := [n for n in range(line + 1) if re.search(r"(^ *|:)\xa0", lines[n])]:
        message += f"; line {pasted[0] + 1} has a no-break space where a plain one belongs"
    else:
        message += "".join(f"; {hint}" for fault, hint in _HINTS.items() if re.search(fault, message))
    return Node(None, origin_of(line + 1), ()).error(message)


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class _Composer:
    def __init__(self, events: Iterator[Any], origin_of: Callable[[int], str]) -> None:
        self._events = events
        self._origin_of = origin_of
        self._anchors: dict[str, Node] = {}
        self._characters = self._values = self._aliases = 0

    def document(self, keys: Keys) -> Node:
        next(self._events)  # the stream's start
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return Node(None, self._origin_of(1), keys)
        event = next(self._events)
        root = self._node(event, self._place(event, keys))
        next(self._events)  # the document's end
        while not isinstance(start := next(self._events), yaml.StreamEndEvent):
            if getattr(next(self._events), "value", None) != "":  # a closing `---` starts an empty one
                raise self._place(start, ()).error("a second YAML document starts here; expected only one")
            next(self._events)
        return root

    def _place(self, event: Any, keys: Keys) -> Node:
        return Node(None, self._origin_of(_line(event)), keys)

    def _count(self, place: Node, depth: int, characters: int) -> None:
        """Count one more value against the limits."""
        self._values += 1
        self._characters += characters
        if self._characters > MAX_BYTES:
            raise place.error(f"larger than the limit of {MAX_BYTES >> 20} MiB, with aliases written out")
        if depth > MAX_DEPTH:
            raise replace(place, keys=place.keys[:3]).error(f"nested deeper than the limit of {MAX_DEPTH}")
        if self._values > MAX_VALUES:
            raise place.error(f"more than the limit of {MAX_VALUES:,} values, with aliases written out")

    def _node(self, event: Any, place: Node) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place)
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._count(place, len(place.keys), len(event.value) if is_scalar else 0)
        if event.tag is not None:
            value = _tagged(event.tag, event.value if is_scalar else None, place)
        elif is_scalar:
            value = event.value if event.style else scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(place.keys)
        else:
            value = self._mapping(place.keys, in_braces=event.flow_style)
        node = Node(value, place.origin, place.keys)
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, place: Node) -> Node:
        self._aliases += 1
        if self._aliases > MAX_ALIASES:
            raise place.error(f"more than the limit of {MAX_ALIASES:,} aliases")
        if name not in self._anchors:
            hint = did_you_mean(name, self._anchors)
            raise place.error(f"the alias *{shorten(name)} needs an anchor that ends before it{hint}")
        for keys, node in self._anchors[name].walk(place.keys):
            texts = node.value if isinstance(node.value, dict) else [node.value]
            self._count(place, len(keys), sum(len(text) for text in texts if isinstance(text, str)))
        return Node(self._anchors[name].value, place.origin, place.keys)

    def _list(self, keys: Keys) -> list[Node]:
        items: list[Node] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, self._place(event, (*keys, len(items)))))
        return items

    def _mapping(self, keys: Keys, in_braces: bool) -> dict[str, Node]:
        own: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._place(event, keys).error("expected a key, got a list, a mapping or an alias")
            key = event.value  # always text, as in JSON: a run may be called 1.10 or null
            place = self._place(event, (*keys, key))
            if key in lines:
                raise place.error(f"duplicate key; it is also on line {lines[key]}")
            self._characters += len(key)
            lines[key] = _line(event)
            value = next(self._events)
            if in_braces and isinstance(value, yaml.ScalarEvent) and not (value.value or value.style):
                # To YAML, `{n: 1,000}` is n: 1 and a key "000", and `{n:1}` is a key "n:1".
                raise place.error("has no value; write `key: value` with a space, and numbers without commas")
            node = self._node(value, place)
            if key == "<<" and not event.style:
                inherited = _inherit(node)
            else:
                own[key] = node
        return inherited | own


def _tagged(tag: str, text: str | None, place: Node) -> Any:
    """RL Zoo's files write `!!float 1e5`, as YAML 1.1 takes a bare `1e5` for text."""
    tag = shorten(tag.replace("tag:yaml.org,2002:", "!!"))
    if text is None or tag not in ("!!str", "!!float"):
        raise place.error(f"the YAML tag {tag} is not supported; write a plain value, or quote the text")
    if tag == "!!str":
        return text
    if type(number := scalar(text)) not in (int, float):
        raise place.error(f"expected a number after !!float, such as 1e5, got {shorten(repr(text))}")
    return float(number)


def _inherit(merge_key: Node) -> dict[str, Node]:
    """The keys that `<<` brings. Of several mappings, the first wins."""
    inherited: dict[str, Node] = {}
    for source in merge_key.value if isinstance(merge_key.value, list) else [merge_key]:
        if not isinstance(source.value, dict):
            raise source.error("expected a mapping, or a list of mappings, to merge")
        for key, node in source.value.items():
            inherited.setdefault(key, node)
    return inherited
