"""A step's infos as bytes. Plain data, numpy's numbers and arrays, and `Ticks` keep their types and bits.

Most infos are a few named numbers, with the same names at each step. Such a form is sent once, and after that
only its number and the values. Any other info is a JSON outline, with the bytes of its arrays behind it.
"""

from __future__ import annotations

import dataclasses
import json
import math
import struct
from collections.abc import Iterable, Mapping
from operator import call
from typing import Any

import numpy as np

from rollwright.data.arrays import is_tensor
from rollwright.envs.ticks import Ticks

_NUMBER, _LENGTHS = struct.Struct("H"), struct.Struct("QQ")
_OUTLINE, _NEW_FORM, _FIRST_FORM = range(3)
_MOST_FORMS = 1024
# A type's name on the wire begins with its code in numpy.
_TYPES: dict[str, type] = {"?": bool, "q": int, "d": float}
_TYPES |= {f"{code} numpy": np.dtype(code).type for code in "?bBhHiIlLqQefd"}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def _packing(names: Iterable[str]) -> struct.Struct:
    """Without padding, under which `struct` would take a long for 32 bits."""
    return struct.Struct("=H" + "".join(name[0] for name in names).replace("l", "q").replace("L", "Q"))


class InfoWriter:
    """All that it encodes must reach one `InfoReader`, in order."""

    def __init__(self) -> None:
        self.altered: str | None = None
        """The type of a value that will not arrive as it was, if there has been one."""
        self._forms: dict[tuple[Any, ...], tuple[int, struct.Struct]] = {}

    def encode(self, infos: Iterable[Mapping[Any, Any]]) -> bytes:
        parts: list[Any] = []
        for info in infos:
            values = info.values()
            key = (*info, *map(type, values))
            if form := self._forms.get(key) or self._new_form(key, parts):
                try:
                    parts.append(form[1].pack(form[0], *values))
                    continue
                except struct.error:  # an int beyond 64 bits
                    pass
            self._add_outline(_OUTLINE, info, parts)
        return b"".join(parts)

    def _new_form(self, key: tuple[Any, ...], parts: list[Any]) -> tuple[int, struct.Struct] | None:
        keys, kinds = key[: len(key) // 2], key[len(key) // 2 :]
        is_flat = all(kind in _NAMES for kind in kinds) and all(type(name) is str for name in keys)
        if not is_flat or len(self._forms) == _MOST_FORMS:
            return None
        names = [_NAMES[kind] for kind in kinds]
        self._add_outline(_NEW_FORM, (keys, names), parts)
        self._forms[key] = _FIRST_FORM + len(self._forms), _packing(names)
        return self._forms[key]

    def _add_outline(self, number: int, value: Any, parts: list[Any]) -> None:
        blob = bytearray()
        text = json.dumps(self._outline(value, blob)).encode()
        parts += _NUMBER.pack(number), _LENGTHS.pack(len(text), len(blob)), text, blob

    def _outline(self, value: Any, blob: bytearray) -> Any:
        """A value of JSON's own, or a list that begins with what it stands for."""
        kind = type(value)
        if value is None or kind in (str, bool, int, float):
            return value
        if kind in _NAMES:
            return ["number", _NAMES[kind], value.item()]
        if kind not in (dict, list, tuple, Ticks, np.ndarray):
            self.altered = kind.__name__
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            place = len(blob)
            blob += value.tobytes()
            return ["array", value.dtype.str, value.shape, place]
        if isinstance(value, np.ndarray) or is_tensor(value):
            self.altered = kind.__name__
            return self._outline(value.tolist(), blob)
        if isinstance(value, Mapping):
            return ["dict", *(self._outline(part, blob) for pair in value.items() for part in pair)]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", *(self._outline(v, blob) for v in value)]
        if kind is Ticks:
            return [
                "ticks",
                *(self._outline(getattr(value, f.name), blob) for f in dataclasses.fields(value)),
            ]
        return value if isinstance(value, str | int | float) else repr(value)


class _Form:
    def __init__(self, keys: tuple[str, ...], names: list[str]) -> None:
        self._keys, self._kinds, self._packing = keys, [_TYPES[name] for name in names], _packing(names)
        self._record = np.dtype([("", code) for code in ("H", *(name[0] for name in names))])
        self._fields = [(f"f{n}", name.endswith("numpy")) for n, name in enumerate(names, 1)]
        self.size = self._packing.size

    def one(self, data: memoryview, place: int) -> dict[str, Any]:
        values = self._packing.unpack_from(data, place)[1:]
        return dict(zip(self._keys, map(call, self._kinds, values)))  # noqa: B905

    def all(self, data: memoryview, count: int) -> list[dict[str, Any]] | None:
        """None unless all have this form. Numpy's numbers come far quicker from a column than one by one."""
        if not self._keys or len(data) < count * self.size:
            return None
        records = np.frombuffer(data, self._record, count)
        if records["f0"].tobytes() != bytes(data[: _NUMBER.size]) * count:
            return None
        infos: list[dict[str, Any]] = [{} for _ in range(count)]
        for key, (field, is_numpy) in zip(self._keys, self._fields):  # noqa: B905
            for info, value in zip(infos, records[field] if is_numpy else records[field].tolist()):  # noqa: B905
                info[key] = value
        return infos


class InfoReader:
    def __init__(self) -> None:
        self._forms: dict[int, _Form] = {}

    def decode(self, data: memoryview, count: int) -> list[dict[Any, Any]]:
        """They share no memory with `data`."""
        form = self._forms.get(_NUMBER.unpack_from(data)[0]) if count else None
        infos: list[dict[Any, Any]] = (form and form.all(data, count)) or []
        place = 0
        while len(infos) < count:
            (number,) = _NUMBER.unpack_from(data, place)
            if form := self._forms.get(number):
                infos.append(form.one(data, place))
                place += form.size
                continue
            text_length, blob_length = _LENGTHS.unpack_from(data, place + _NUMBER.size)
            text = place + _NUMBER.size + _LENGTHS.size
            blob, place = text + text_length, text + text_length + blob_length
            value = _rebuilt(json.loads(bytes(data[text:blob])), data[blob:place])
            if number == _OUTLINE:
                infos.append(value)
            else:
                self._forms[_FIRST_FORM + len(self._forms)] = _Form(*value)
        return infos


def _rebuilt(outline: Any, blob: memoryview) -> Any:
    if type(outline) is not list:
        return outline
    kind, *rest = outline
    if kind == "number":
        return _TYPES[rest[0]](rest[1])
    if kind == "array":
        dtype, shape, place = rest
        return np.frombuffer(blob, dtype, math.prod(shape), place).reshape(shape).copy()
    parts = [_rebuilt(part, blob) for part in rest]
    if kind == "dict":
        return dict(zip(parts[::2], parts[1::2], strict=True))
    if kind == "ticks":
        return Ticks(*parts)
    return tuple(parts) if kind == "tuple" else parts
