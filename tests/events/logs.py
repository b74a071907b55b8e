"""Event files for tests, with chosen times; and the corpus of real ones."""

import json
import os
from pathlib import Path

import pytest

from rollwright.events.writer import START, VERSION, event, simple_value, summary

T0 = 1_700_000_000


def scalar(tag, step, value, time=T0):
    return event(time, step, summary(tag, simple_value(value)))


def write_log(folder, curves, *, opened=T0, first=0, stride=1, pace=1.0, start=None, suffix="host"):
    """A curve is a list, or a dict from step to value. Point k is written k + 1 paces after opening."""
    points = []
    for tag, curve in curves.items():
        pairs = (
            curve.items()
            if isinstance(curve, dict)
            else ((first + k * stride, v) for k, v in enumerate(curve))
        )
        points += [(opened + (k + 1) * pace, tag, step, value) for k, (step, value) in enumerate(pairs)]
    records = [event(opened, 0, VERSION), *([] if start is None else [event(opened, start, START)])]
    records += [
        scalar(tag, step, value, time) for time, tag, step, value in sorted(points, key=lambda p: p[0])
    ]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{int(opened)}.{suffix}"
    path.write_bytes(b"".join(records))
    return path


CORPUS = Path(os.environ.get("ROLLWRIGHT_LOG_CORPUS", "")).absolute()
HAS_CORPUS = bool(os.environ.get("ROLLWRIGHT_LOG_CORPUS"))
needs_corpus = pytest.mark.skipif(not HAS_CORPUS, reason="ROLLWRIGHT_LOG_CORPUS is not set")


def corpus_table(name):
    return json.loads((CORPUS / name).read_text()) if HAS_CORPUS else {}
