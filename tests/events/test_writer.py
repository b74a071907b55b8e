import errno
import io
import math
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollwright.events import read_scalars
from rollwright.events.files import event_files
from rollwright.events.writer import EventWriter
from rollwright.files import WriteError


def test_tensorboard_reads_scalars_histograms_and_text(tmp_path):
    with EventWriter(tmp_path) as writer:
        writer.add_scalars({"a": np.float32(0.5), "huge": -1e300}, np.int64(7))
        writer.add_histogram("h", [1, 2, 2, math.nan, 4], 7)
        writer.add_histogram("flat", [3, 3], 7)
        writer.add_histogram("empty", [math.inf], 7)
        writer.add_text("t", "héllo", 7)
    logs = EventAccumulator(str(tmp_path)).Reload()
    assert [(point.step, point.value) for point in logs.Scalars("a")] == [(7, 0.5)]
    assert logs.Scalars("huge")[0].value == -math.inf
    histogram = logs.Histograms("h")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.sum, histogram.num, sum(histogram.bucket)) == (
        1,
        4,
        9,
        4,
        4,
    )
    assert logs.Histograms("flat")[0].histogram_value.bucket == [2]
    assert sorted(logs.Tags()["histograms"]) == ["flat", "h"]
    assert logs.Tensors("t")[0].tensor_proto.string_val == ["héllo".encode()]


def test_a_resume_within_a_second_purges_alike_for_tensorboard_and_for_us(tmp_path):
    for purge_from, steps, value in ((None, range(6), 1), (3, range(4, 5), 2)):
        with EventWriter(tmp_path, purge_from=purge_from) as writer:
            for step in steps:
                writer.add_scalars({"a": value}, step)
    assert len(event_files(tmp_path)) == 2
    theirs = [point.value for point in EventAccumulator(str(tmp_path)).Reload().Scalars("a")]
    assert read_scalars(tmp_path)["a"].values.tolist() == theirs == [1, 1, 1, 2]


def test_a_full_disk_is_an_error_and_leaves_no_torn_record_in_the_middle(tmp_path, monkeypatch):
    class OnSmallDisk(io.FileIO):
        room = 1000

        def write(self, data):
            if not OnSmallDisk.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            written = super().write(data[: OnSmallDisk.room])
            OnSmallDisk.room -= written
            return written

    monkeypatch.setattr(Path, "open", lambda path, mode, **_: OnSmallDisk(path, mode))
    with EventWriter(tmp_path) as writer:
        OnSmallDisk.room = 10
        writer.add_scalars({"a": 1}, 1)
        with pytest.raises(WriteError, match="No space left"):
            writer.flush()
        OnSmallDisk.room = 1000
        writer.add_scalars({"a": 2}, 2)
    assert read_scalars(tmp_path)["a"].values.tolist() == [1, 2]


def test_a_closed_writer_refuses_points(tmp_path):
    writer = EventWriter(tmp_path)
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.add_scalars({"a": 1}, 1)
