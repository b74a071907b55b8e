"""The masked CRC-32C that guards each record's length and payload."""

from __future__ import annotations

import google_crc32c
import numpy as np

_MASK_DELTA = 0xA282EAD8
_REWIND = 0x9BE09BAB  # after any bytes, their CRC xor this word puts the register back to its first state


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return mask(google_crc32c.value(data))


def all_match(data: bytes, crc_offsets: np.ndarray) -> bool:
    """Check back-to-back pieces, each followed by its masked CRC, in one pass at the speed of the CRC itself.

    Each stored CRC is swapped for the word that rewinds the register if that CRC is right. An error in
    any piece then survives to the end, as surely as it would show in the piece's own CRC.
    """
    patched = np.frombuffer(data, np.uint8, count=int(crc_offsets.max()) + 4).copy()
    words = np.ndarray(len(patched) - 3, "<u4", patched, strides=1)
    rotated = words[crc_offsets] - np.uint32(_MASK_DELTA)
    words[crc_offsets] = (rotated << np.uint32(15) | rotated >> np.uint32(17)) ^ np.uint32(_REWIND)
    return google_crc32c.value(patched.tobytes()) == 0
