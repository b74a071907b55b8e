"""Infos as bytes."""

import collections

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollwright.envs.subprocess.infos import InfoReader, InfoWriter
from tests.envs.subprocess.lockstep import exactly

DTYPES = st.sampled_from(["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]).map(np.dtype)
NUMBERS = st.booleans() | st.integers() | st.floats()
NUMBERS |= DTYPES.flatmap(lambda dtype: arrays.from_dtype(dtype, allow_nan=False))
KEYS = st.sampled_from(["a", "b", "array", "é\ud800"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose)
VALUES = st.recursive(
    NUMBERS | KEYS | st.none() | ARRAYS,
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(KEYS | st.integers(), parts),
    max_leaves=4,
)
INFOS = st.lists(st.dictionaries(KEYS, NUMBERS) | st.dictionaries(KEYS | st.integers(), VALUES), max_size=3)


def passed(infos, writer, reader):
    data = bytearray(writer.encode(infos))
    decoded = reader.decode(memoryview(data), len(infos))
    data[:] = bytes(len(data))  # as the next step overwrites it
    return decoded


@given(st.lists(INFOS, max_size=3))
def test_plain_data_keeps_its_types_and_bits(steps):
    writer, reader = InfoWriter(), InfoReader()
    for infos in [*steps, *steps, *([info] * 3 for step in steps for info in step)]:
        assert exactly(passed(infos, writer, reader)) == exactly(infos)
    assert writer.altered is None


def test_an_env_may_have_new_keys_for_ever():
    infos = [{f"key {number}": number, "huge": 2 ** (number % 70)} for number in range(1200)]
    assert passed(infos, InfoWriter(), InfoReader()) == infos


def test_other_objects_arrive_as_plain_data_or_text_and_are_noted():
    writer = InfoWriter()
    info = {"set": {1}, "names": np.array(["a"]), "counts": collections.Counter("a")}
    assert passed([info], writer, InfoReader()) == [{"set": "{1}", "names": ["a"], "counts": {"a": 1}}]
    assert writer.altered == "Counter"
