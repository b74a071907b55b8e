"""A robot's recording in which one thing of each kind went wrong, and a reader of the page's data."""

import base64
import json
import re
import zlib

import av
import numpy as np

from rollwright.datasets import DatasetWriter
from tests.compare.folders import episodes, timers, write_folder
from tests.datasets.samples import (
    BOOKKEEPING,
    CAMERA,
    FEATURES,
    FPS,
    change_json,
    change_table,
    foreign,
    rows,
)
from tests.report.pages import MARKUP

HOSTILE = f"</script><!--{MARKUP}"
LENGTH = 24
FLAG, CLOCK = {"dtype": "bool", "shape": [1]}, {"dtype": "float64", "shape": [1]}
EXTRAS = {"proposed": FEATURES["action"], "time": CLOCK, "late": FLAG}
EXTRAS |= {f"frame_time.{CAMERA}": CLOCK, f"frame_late.{CAMERA}": FLAG}


def at(*ticks):
    return np.isin(np.arange(LENGTH), ticks)


def robot_rows(index):
    """Episode 1 is clamped, late and changes its task, and episode 2 needs a hand."""
    columns = rows(index, LENGTH)
    proposed, late, by_hand = columns["action"].copy(), at(), at()
    if index == 1:
        proposed[5:8, 1] += 2
        late = at(12)
    if index == 2:
        by_hand = at(10, 11, 12, 13)
        proposed[10:12], proposed[12:14] = 9, np.nan
    times = 1.8e9 + np.cumsum(1 + 2 * late) / FPS
    return columns | {
        "proposed": proposed,
        "intervention": by_hand,
        "time": times,
        "late": late,
        f"frame_time.{CAMERA}": times - 0.02,
        f"frame_late.{CAMERA}": np.roll(late, 6),
    }


def recorded_folder(path):
    played = episodes([3, 2, 1], [True, False, False], length=LENGTH, human_steps=0)
    played[1] |= {"end_reason": "fault", "fault": "the elbow lags"}
    played[2] |= {"human_steps": 4, "assisted_success": True}
    lines = [line | {"dataset_episode": line["index"]} for line in played]
    write_folder(path, {"arm": [{"played": lines, "timers": timers({"step": 1.0}, calls=3)}]})
    features = FEATURES | {"intervention": FLAG}
    with DatasetWriter(dataset_of(path), fps=FPS, features=features, extras=EXTRAS) as writer:
        for index, line in enumerate(played):
            episode, columns = writer.episode("stack"), robot_rows(index)
            episode.extend({name: values[:15] for name, values in columns.items()})
            later = HOSTILE if index == 1 else None
            episode.extend({name: values[15:] for name, values in columns.items()}, task=later)
            episode.finish({"phase": "evaluation", "line": line})
    return path


def dataset_of(folder):
    return folder / "runs/arm/seed-0/dataset"


def views(page):
    """The viewer's data by episode, with each line unpacked: (points,), or (2, points) if thinned."""
    found = re.findall(r'id="episode-\d+-(\d+)">(.*?)</script>', page.read_text())
    return {int(index): _unpacked(json.loads(text)) for index, text in found}


def _unpacked(view):
    packed = view["lines"]
    planes = np.frombuffer(zlib.decompress(base64.b64decode(packed["packed"])), np.uint8).reshape(4, -1)
    values = planes.T.copy().view("<i4").cumsum(dtype="<i4").view("<f4")
    lines = values.reshape(-1, *[2][: packed["stride"] > 1], max(packed["points"], 1))

    def ticks(marks, key):
        return {
            mark[key]: (np.flatnonzero(np.atleast_2d(lines[mark["line"]])[-1]) * packed["stride"]).tolist()
            for mark in marks
        }

    plots = {
        plot["name"]: {line["role"]: lines[line["line"]] for line in plot["lines"]}
        | ticks(plot["marks"], "kind")
        for plot in view["plots"]
    }
    return view | {"plots": plots, "marks": ticks(view["marks"], "label")}


def picture_dataset(folder, lengths):
    """A v2.1 dataset whose camera is PNG files inside its tables."""

    def png(frame):
        codec = av.CodecContext.create("png", "w")
        codec.height, codec.width, codec.pix_fmt = 64, 96, "rgb24"
        packets = codec.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")) + codec.encode(None)
        return {"bytes": bytes(packets[0]), "path": None}

    played = [rows(index, length) for index, length in enumerate(lengths)]
    foreign(folder, "v2.1", played)
    for table, columns in zip(sorted(folder.glob("data/*/*.parquet")), played, strict=True):
        change_table(table, **{CAMERA: list(map(png, columns[CAMERA]))})
    features = FEATURES | BOOKKEEPING | {CAMERA: FEATURES[CAMERA] | {"dtype": "image"}}
    change_json(folder / "meta/info.json", features=features)
    return folder
