import json
import math
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from pydantic import BaseModel

from rollwright.jsonable import jsonable


@dataclass
class Pose:
    joints: np.ndarray


class Settings(BaseModel):
    out: Path


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ((1, True, None, "a", np.float32(0.5)), [1, True, None, "a", 0.5]),
        (MappingProxyType({np.int64(1): 2, (3, 4): 5, "\udc80": 6}), {"1": 2, "(3, 4)": 5, "\udc80": 6}),
        (Pose(np.arange(2)), {"joints": [0, 1]}),
        (Settings(out=Path("x")), {"out": "x"}),
        (np.float32, "<class 'numpy.float32'>"),
    ],
)
def test_any_value_survives_strict_json(value, plain):
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == plain


def test_nan_and_infinity_are_null_or_spelled_out():
    value = {"a": [math.nan, np.array([-np.inf])]}
    assert jsonable(value) == {"a": [None, [None]]}
    assert jsonable(value, nan_as_text=True) == {"a": ["nan", ["-inf"]]}


def test_an_iterator_is_not_consumed():
    seeds = iter([1, 2])
    assert jsonable(seeds) == str(seeds)
    assert list(seeds) == [1, 2]
