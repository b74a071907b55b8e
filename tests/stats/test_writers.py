import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from rollwright.events import read_scalars
from rollwright.files import WriteError
from rollwright.stats import (
    Aggregation,
    ConsoleWriter,
    GaugeWriter,
    JsonLinesWriter,
    StatsReporter,
    TensorBoardWriter,
)


def write(writers, steps, category="walker"):
    with StatsReporter(category, writers) as stats:
        for step in steps:
            stats.add_stat("Losses/Value", step / 4)
            stats.set_stat("Step", step)
            stats.write_stats(step)


def in_tensorboard(folder):
    return EventAccumulator(str(folder)).Reload()


def curve(folder):
    return [point.step for point in in_tensorboard(folder).Scalars("Losses/Value")]


def lines(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def test_tensorboard_reads_scalars_histograms_and_properties_while_the_run_goes_on(tmp_path):
    with StatsReporter("walker", [TensorBoardWriter(tmp_path)]) as stats:
        stats.add_property("Hyperparameters", {"rate": np.float32(0.5), "task": "<b>*fold*</b>"})
        stats.add_stat("Reward", [1, 2, 6], Aggregation.HISTOGRAM)
        stats.write_stats(1000)
        board = in_tensorboard(tmp_path / "walker")
    assert [(point.step, point.value) for point in board.Scalars("Reward")] == [(1000, 3)]
    histogram = board.Histograms("Reward_hist")[0].histogram_value
    assert (histogram.num, histogram.min, histogram.max, histogram.sum) == (3, 1, 6, 9)
    text = board.Tensors("Hyperparameters")[0].tensor_proto.string_val[0]
    assert json.loads(text) == {"rate": 0.5, "task": "<b>*fold*</b>"}
    assert "&lt;b&gt;*fold*&lt;/b&gt;" in markdown_to_safe_html(text)


@pytest.mark.parametrize("hidden", [["Step"], "Step"])
def test_hidden_keys_are_hidden_from_that_writer_only(tmp_path, hidden):
    gauges = GaugeWriter()
    write(
        [TensorBoardWriter(tmp_path / "a", hidden_keys=hidden), TensorBoardWriter(tmp_path / "b"), gauges],
        [4],
    )
    assert set(read_scalars(tmp_path / "a/walker")) == {"Losses/Value"}
    assert set(read_scalars(tmp_path / "b/walker")) == {"Losses/Value", "Step"}
    assert gauges.gauges == {"walker": {"Losses/Value": 1, "Step": 4}}


def test_clearing_removes_the_category_s_event_files_and_nothing_else(tmp_path):
    write([TensorBoardWriter(tmp_path)], [1])
    [old] = (tmp_path / "walker").iterdir()
    names = ["walker/model.onnx", "walker/tfevents-notes.txt", f"walker/old/{old.name}", f"other/{old.name}"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    write([TensorBoardWriter(tmp_path, clear_past_data=True)], [])
    assert not old.exists()
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 4


def test_a_shared_writer_keeps_categories_apart_and_clears_only_once(tmp_path):
    writer = TensorBoardWriter(tmp_path, clear_past_data=True)
    write([writer], [1], "a")
    write([writer], [5], "b")
    write([writer], [2], "a")
    assert (curve(tmp_path / "a"), curve(tmp_path / "b")) == ([1, 2], [5])


def test_a_resume_leaves_no_gap_and_no_double(tmp_path):
    path = tmp_path / "stats.jsonl"
    write([JsonLinesWriter(path)], [9], "other")
    for purge_from, steps in [(None, [1, 2, 3, 4]), (3, [3, 5])]:
        board = TensorBoardWriter(tmp_path, purge_from=purge_from, subfolders=False)
        write([board, JsonLinesWriter(path, purge_from=purge_from)], steps)
    assert curve(tmp_path) == list(read_scalars(tmp_path)["Losses/Value"].steps) == [1, 2, 3, 5]
    assert [line["step"] for line in lines(path)] == [9, 1, 2, 3, 5]


def test_a_category_cannot_lead_out_of_the_folder(tmp_path):
    for category in ("../other", str(tmp_path)):
        with pytest.raises(ValueError, match="outside"):
            StatsReporter(category, [TensorBoardWriter(tmp_path / "logs", clear_past_data=True)])


def test_json_lines_are_strict_json_and_take_new_keys(tmp_path):
    with StatsReporter("a", [JsonLinesWriter(path := tmp_path / "new/stats.jsonl")]) as stats:
        stats.add_property("settings", {"limit": math.inf, "out": Path("x"), "sizes": np.arange(2)})
        for step, (key, value) in enumerate({"x": 1.5, "y": math.nan}.items()):
            stats.add_stat(key, value)
            stats.write_stats(step)
    settings, first, second = lines(path)
    assert settings["value"] == {"limit": "inf", "out": "x", "sizes": [0, 1]}
    assert (first["stats"], second["stats"], second["format_version"]) == ({"x": 1.5}, {"y": None}, 1)


@pytest.mark.parametrize(("cut", "steps"), [(1, [1, 2, 3]), (9, [1, 3])])
def test_a_line_cut_by_a_kill_spoils_no_other(tmp_path, cut, steps):
    write([JsonLinesWriter(path := tmp_path / "stats.jsonl")], [1, 2])
    path.write_bytes(path.read_bytes()[:-cut])
    write([JsonLinesWriter(path)], [3])
    assert [line["step"] for line in lines(path)] == steps


@pytest.mark.parametrize("writer", [JsonLinesWriter, TensorBoardWriter])
def test_a_place_that_cannot_be_written_fails_at_the_start(tmp_path, writer):
    (tmp_path / "file").touch()
    with pytest.raises(WriteError, match="cannot write"):
        StatsReporter("a", [writer(tmp_path / "file/logs")])


def test_the_console_gets_one_plain_line_a_report(capsys):
    write([ConsoleWriter()], [1_000_001], "\x1b[2J")
    assert capsys.readouterr() == ("", "\\x1b[2J: step 1000001 | Losses/Value 250000 | Step 1000001\n")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    StatsReporter("a", [ConsoleWriter(stream)]).add_property("task", "plié")
    assert stream.buffer.getvalue() == b'a: task "pli\\xe9"\n'
