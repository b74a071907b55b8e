"""`read_scalars` beside TensorBoard's EventAccumulator, and its growth in time and memory."""

from __future__ import annotations

import math
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.rounds import interleave, report, seconds
from rollwright.events import read_scalars
from rollwright.events.writer import VERSION, event, nested, simple_value, summary

POINTS = 200_000
TAGS = [f"{group}/{name}" for group in ("Loss", "Train", "Episode_Reward", "Perf") for name in
        ("value", "surrogate", "mean_reward", "track_lin_vel_xy_exp", "entropy")]  # fmt: skip
IMAGE_BYTES = 1 << 20


def scalar_records(points: int) -> bytes:
    """One event a point, tags interleaved: what torch's SummaryWriter writes."""
    values = np.random.default_rng(0).normal(size=points).tolist()
    return b"".join(
        event(1.7e9 + n / 100, n // len(TAGS) * 4096, summary(TAGS[n % len(TAGS)], simple_value(value)))
        for n, value in enumerate(values)
    )


def write_log(path: Path, records: bytes, times: int = 1) -> Path:
    with path.open("wb") as file:
        file.write(event(1.7e9, 0, VERSION))
        for _ in range(times):
            file.write(records)
    return path


def accumulate(path: Path) -> EventAccumulator:
    return EventAccumulator(str(path), size_guidance={"scalars": 0}).Reload()  # 0: keep every point


def peak_megabytes(path: Path) -> float:
    tracemalloc.start()
    read_scalars(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        records = scalar_records(POINTS)
        small = write_log(folder / "small.tfevents", records)
        large = write_log(folder / "large.tfevents", records, times=10)

        ours, theirs = read_scalars(small), accumulate(small)
        assert all(
            ours[tag].values.tolist() == [point.value for point in theirs.Scalars(tag)] for tag in TAGS
        )
        assert sum(map(len, read_scalars(large).values())) == 10 * POINTS
        del ours, theirs  # its 200,000 objects would slow the collector in every later round

        costs = interleave(
            {
                "tensorboard": partial(seconds, partial(accumulate, small)),
                "ours": partial(seconds, partial(read_scalars, small)),
                "ours, ten times the points": partial(seconds, partial(read_scalars, large)),
            },
            rounds=3,
        )
        label = "read 200,000 points: EventAccumulator's time over ours"
        report(label, costs["tensorboard"], costs["ours"], at_least=20)
        per_point = [cost / 10 for cost in costs["ours, ten times the points"]]
        report(
            "read 2,000,000 points: time a point over that of 200,000", per_point, costs["ours"], at_most=1.3
        )

        image = event(1.7e9, 0, summary("camera", nested(4, nested(4, bytes(IMAGE_BYTES)))))
        peaks = {}
        for size in (2e8, 2e9):
            images = write_log(
                folder / "images.tfevents", image + scalar_records(1), math.ceil(size / IMAGE_BYTES)
            )
            peaks[size] = peak_megabytes(images)
        label = f"peak memory, 2 GB of images ({peaks[2e9]:.0f} MB) over 0.2 GB"
        report(label, [peaks[2e9]], [peaks[2e8]], at_most=1.1)


if __name__ == "__main__":
    main()
