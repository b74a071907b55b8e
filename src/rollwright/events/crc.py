"""The masked CRC-32C that guards each record's length and payload."""

from __future__ import annotations

from typing import TypeVar

import google_crc32c
import numpy as np

_Crc = TypeVar("_Crc", int, np.ndarray)


def mask(crc: _Crc) -> _Crc:
    """Rotate right by 15 bits and add a constant. Takes an int or an array of uint32."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return mask(int(google_crc32c.value(data)))
