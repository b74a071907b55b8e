import json
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest

from rollwright import RollwrightError, UsageError
from rollwright.datasets import Dataset, DatasetWriter, encoding, statistics, store
from tests.datasets.samples import (
    CAMERA,
    FEATURES,
    FPS,
    STATE_ONLY,
    assert_holds,
    foreign,
    number_in,
    rows,
    write,
)
from tests.datasets.test_check import faults
from tests.full_disk import room_for

LEVELS = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def tick(columns, row):
    return {name: values[row] for name, values in columns.items()}


def stats_of(folder):
    return json.loads((folder / "meta/stats.json").read_text())


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_what_is_written_reads_back_and_is_sound(tmp_path, codec, capfd):
    episodes = [rows(0), rows(1, 1), rows(2, 13)]
    dataset = Dataset(write(tmp_path, episodes, codec=codec))
    for episode, expected in zip(dataset, episodes, strict=True):
        assert_holds(episode, expected)
    assert capfd.readouterr() == ("", "")
    assert faults(tmp_path) == []


def test_open_episodes_are_numbered_as_they_finish_and_a_discarded_one_leaves_nothing(tmp_path):
    columns = [rows(seed) for seed in range(4)]
    with DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer:
        slots = [writer.episode(f"task {seed}") for seed in range(4)]
        for row in range(24):
            for episode, values in zip(slots, columns, strict=True):
                episode.add(tick(values, row))
        slots[1].discard()
        assert [slots[2].finish(), slots[0].finish()] == [0, 1]
        assert len(Dataset(tmp_path)) == len(writer) == 2
    dataset = Dataset(tmp_path)
    assert [episode.task for episode in dataset] == ["task 2", "task 0"]
    assert_holds(dataset[0], columns[2])
    assert_holds(dataset[1], columns[0])
    assert len(list(tmp_path.rglob("*.mp4"))) == 2
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("encode", "store"))]


def test_an_exception_discards_only_the_episode_that_it_cut_short(tmp_path):
    with pytest.raises(KeyboardInterrupt), DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer:
        episode = writer.episode("stack")
        episode.extend(rows(0))
        episode.finish(wait=False)
        with writer.episode("stack") as episode:
            episode.extend(rows(1))
            raise KeyboardInterrupt
    (kept,) = Dataset(tmp_path)
    assert_holds(kept, rows(0))


def test_a_buffer_may_be_reused_at_once(tmp_path):
    columns = rows(0)
    buffers = {name: np.empty_like(values[0]) for name, values in columns.items()}
    with DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer, writer.episode("stack") as episode:
        for row in range(24):
            for name, buffer in buffers.items():
                buffer[...] = columns[name][row]
            episode.add(buffers)
    assert_holds(Dataset(tmp_path)[0], columns)


def test_episodes_that_are_not_waited_for_share_files(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "FILES_IN_CHUNK", 2)
    with DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer:
        for seed in range(9):
            episode = writer.episode("stack")
            episode.extend(rows(seed, 3 + seed))
            assert episode.finish({"seed": seed}, wait=False) == seed
            if seed % 3 == 2:
                writer.flush()
                assert len(Dataset(tmp_path)) == seed + 1
    assert 3 <= len(list(tmp_path.glob("data/*/*"))) < 9
    for seed, episode in enumerate(Dataset(write(tmp_path, [rows(9, 12)]))):
        assert_holds(episode, rows(seed, 3 + seed))
        assert episode.facts == ({"seed": seed} if seed < 9 else {})
    assert faults(tmp_path) == []


def test_extras_facts_and_task_changes_are_kept_beside_lerobots_files(tmp_path):
    extras = {"clock_s": {"dtype": "float64", "shape": [1]}, "who": {"dtype": "string", "shape": [1]}}
    facts = {"spaces": {"low": np.array([-np.inf, 0])}}
    with DatasetWriter(tmp_path, fps=FPS, features=STATE_ONLY, extras=extras, facts=facts) as writer:
        episode = writer.episode("reach")
        for row, task in enumerate([None, "grasp é", None]):
            more = {"clock_s": [1.7e9 + 0.001, np.nan, 3][row], "who": "hand" if row else "policy"}
            episode.add(tick(rows(0, camera=False), row) | more, task=task)
        episode.finish({"seed": np.int64(7), "end": "time limit"})
    dataset = Dataset(tmp_path)
    (episode,) = dataset
    assert dataset.facts == {"spaces": {"low": ["-inf", 0]}}
    assert episode.facts == {"seed": 7, "end": "time limit"}
    assert (episode.task, episode.tasks) == ("reach", ["reach", "grasp é", "grasp é"])
    assert list(episode["who"]) == ["policy", "hand", "hand"]
    np.testing.assert_array_equal(episode["clock_s"], [1.7e9 + 0.001, np.nan, 3])
    assert "clock_s" not in (tmp_path / "meta/info.json").read_text()
    assert "clock_s" not in pq.read_schema(tmp_path / "data/chunk-000/file-000.parquet").names
    assert faults(tmp_path) == []


def test_every_kind_of_column_keeps_its_shape_and_type(tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "action": random.integers(0, 2, (5, 1)),
        "observation.grid": random.integers(0, 255, (5, 2, 3, 4), np.uint8),
        "observation.half": random.random((5, 2)).astype(np.float16),
        "observation": random.random((5, 1, 1)),
        "contacts": random.random((5, 4)) > 0.5,
    }
    features = {name: {"dtype": str(a.dtype), "shape": a.shape[1:]} for name, a in columns.items()}
    assert_holds(Dataset(write(tmp_path, [columns], features))[0], columns)
    assert faults(tmp_path) == []


@pytest.mark.parametrize("shape", [(33, 47, 3), (1, 1, 3), (2, 6, 3)])
def test_a_camera_of_any_size_keeps_its_shape_and_colour(tmp_path, shape):
    frames = np.broadcast_to(np.uint8([200, 90, 30]), (4, *shape))
    write(tmp_path, [{CAMERA: frames}], {CAMERA: {"dtype": "video", "shape": shape}})
    np.testing.assert_allclose(Dataset(tmp_path)[0][CAMERA].astype(int), frames, atol=5)


@pytest.mark.parametrize("sample_values", [1 << 18, 300], ids=["all in memory", "from the files"])
def test_statistics_are_those_of_all_rows(tmp_path, monkeypatch, sample_values):
    monkeypatch.setattr(statistics, "_SAMPLE_VALUES", sample_values)
    monkeypatch.setattr(statistics, "_PASS_VALUES", 2000)
    random = np.random.default_rng(0)
    parts = [random.normal(1000 + 10 * i, 1 + i, (50 + 90 * i, 3)).astype(np.float32) for i in range(4)]
    parts[1][3, 0], parts[2][5, 1] = np.nan, np.inf
    for some in (parts[:2], parts[2:]):
        write(tmp_path, [{"action": part} for part in some], {"action": FEATURES["action"]})
    values, stats = np.concatenate(parts).astype(float), stats_of(tmp_path)["action"]
    values[np.isinf(values)] = np.nan
    assert stats["count"] == [len(values)]
    for key in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(stats[key], getattr(np, f"nan{key}")(values, axis=0), rtol=1e-12)
    (last,) = pq.read_table(tmp_path / "meta/episodes/chunk-000/file-003.parquet").to_pylist()
    for key, level in LEVELS.items():
        np.testing.assert_allclose(stats[key], np.nanquantile(values, level, axis=0), rtol=1e-12)
        np.testing.assert_allclose(
            last[f"stats/action/{key}"], np.quantile(parts[3], level, axis=0), rtol=1e-6
        )


def test_columns_that_are_taken_in_blocks_have_the_same_statistics(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 200)
    grids = np.random.default_rng(0).normal(size=(3, 30, 2, 3))
    with DatasetWriter(tmp_path, fps=FPS, features={"grid": {"dtype": "float64", "shape": [2, 3]}}) as writer:
        for grid in grids:
            episode = writer.episode("stack")
            episode.extend({"grid": grid})
            episode.finish(wait=False)
    episodes = pq.read_table(tmp_path / "meta/episodes").to_pylist()
    found = [{key: row[f"stats/grid/{key}"] for key in ("std", "q10")} for row in episodes]
    for stats, values in zip([*found, stats_of(tmp_path)["grid"]], [*grids, grids], strict=True):
        np.testing.assert_allclose(stats["std"], values.reshape(-1, 3).std(axis=0))
        np.testing.assert_allclose(stats["q10"], np.quantile(values.reshape(-1, 3), 0.1, axis=0))
    assert faults(tmp_path) == []


def test_a_depth_map_among_the_cameras_has_statistics_of_a_cameras_shape(tmp_path):
    name, depths = "observation.images.depth", np.arange(600, dtype=np.uint16).reshape(5, 10, 12)
    write(tmp_path, [{name: depths}], {name: {"dtype": "uint16", "shape": [10, 12]}})
    stats = stats_of(tmp_path)[name]
    assert [stats[key] for key in ("max", "q50", "count")] == [[[[599]]], [[[299.5]]], [5]]
    np.testing.assert_array_equal(Dataset(tmp_path)[0][name], depths)
    assert faults(tmp_path) == []


def test_a_cameras_statistics_are_those_of_its_pixels(tmp_path):
    for seed in (0, 1):
        write(tmp_path, [rows(seed)])
    pixels = np.concatenate([rows(0)[CAMERA], rows(1)[CAMERA]]).reshape(-1, 3) / 255
    expected = {key: getattr(np, key)(pixels, axis=0) for key in ("min", "max", "mean", "std")}
    expected |= {key: np.quantile(pixels, level, axis=0) for key, level in LEVELS.items()}
    for key, values in expected.items():
        np.testing.assert_allclose(stats_of(tmp_path)[CAMERA][key], values.reshape(3, 1, 1), strict=True)


def test_reopening_gives_the_same_files_as_never_stopping(tmp_path):
    write(tmp_path / "once", [rows(0), rows(1)])
    for episodes in ([], [rows(0)], [], [rows(1)]):
        write(tmp_path / "often", episodes)
    assert files_in(tmp_path / "once") == files_in(tmp_path / "often")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fps": 30}, "fps is 10.0 there, and 30 here"),
        ({"features": STATE_ONLY}, f"feature {CAMERA} is"),
        (
            {"features": FEATURES | {"action": {"dtype": "float32", "shape": [3], "names": list("abc")}}},
            "action",
        ),
        ({"extras": {"clock_s": {"dtype": "float64", "shape": [1]}}}, "extra clock_s is None there"),
        ({"codec": "av1"}, "codec is h264 there"),
    ],
)
def test_another_kind_of_episode_is_not_mixed_in(tmp_path, change, message):
    before = files_in(write(tmp_path, [rows(0)]))
    with pytest.raises(UsageError, match=message):
        DatasetWriter(tmp_path, **{"fps": FPS, "features": FEATURES} | change)
    assert files_in(tmp_path) == before
    assert len(Dataset(write(tmp_path, [rows(1)]))) == 2


def test_a_folder_with_anything_else_in_it_is_left_alone(tmp_path):
    foreign(tmp_path / "theirs", "v3.0", [rows(0)])
    (write(tmp_path / "damaged", [rows(0)]) / "meta/info.json").unlink()
    before = files_in(tmp_path)
    for folder, message in [("theirs", "didn't write"), ("damaged", "neither empty"), (".", "neither empty")]:
        with pytest.raises(UsageError, match=message):
            write(tmp_path / folder, [])
    assert files_in(tmp_path) == before


def test_a_second_writer_is_refused(tmp_path):
    with (
        DatasetWriter(tmp_path, fps=FPS, features=FEATURES),
        pytest.raises(UsageError, match="another writer"),
    ):
        write(tmp_path, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fps": 29.97}, "whole number"),
        ({"codec": "gif"}, "h264 or av1"),
        ({"features": {}}, "at least one"),
        ({"features": {"index": {"dtype": "int64", "shape": [1]}}}, "can't name a feature"),
        ({"features": {"a/b": {"dtype": "int64", "shape": [1]}}}, "can't name a feature"),
        ({"features": {"..": FEATURES[CAMERA]}}, "needs a name of letters"),
        ({"features": {"top": {"dtype": "video", "shape": [3, 64, 64]}}}, r"\[height, width, 3\]"),
        ({"features": {"action": {"dtype": "complex64", "shape": [1]}}}, "numpy dtype"),
        ({"features": {"action": {"dtype": "float32", "shape": [2], "names": ["a"]}}}, "one name for each"),
        ({"extras": {"action": FEATURES["action"]}}, "nor a feature too"),
    ],
)
def test_a_wrong_description_is_refused_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        DatasetWriter(tmp_path / "new", **{"fps": FPS, "features": FEATURES} | change)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actoin": 0}, "did you mean 'action'"),
        ({"action": np.zeros(4)}, r"action has shape \(4,\), and must have \(3,\)"),
        ({"action": [1, [2], 3]}, "action is no array"),
        ({"next.reward": None}, "can't hold"),
        ({"next.done": 0.5}, "can't hold"),
        ({CAMERA: np.zeros((64, 96, 3))}, "takes uint8 RGB"),
    ],
)
def test_a_wrong_row_is_refused_and_the_episode_goes_on(tmp_path, change, message):
    with DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer, writer.episode("stack") as episode:
        with pytest.raises(UsageError, match=message):
            episode.add(tick(rows(0), 0) | change)
        with pytest.raises(UsageError, match="at least one tick"):
            episode.finish()
        episode.extend(rows(0))
    assert_holds(Dataset(tmp_path)[0], rows(0))
    with pytest.raises(UsageError, match="already finished"):
        episode.finish()


@pytest.mark.parametrize("room", [0, 1000, 3000, 9000, 20_000], ids="room for {} bytes a file".format)
def test_a_full_disk_is_a_clean_error_that_loses_no_finished_episode(tmp_path, room):
    writer = DatasetWriter(write(tmp_path, [rows(0)]), fps=FPS, features=FEATURES)
    with (
        room_for(room),
        pytest.raises(RollwrightError, match=r"cannot write .*File too large"),
        writer,
        writer.episode("sort") as episode,
    ):
        episode.extend(rows(1))
    assert (len(Dataset(tmp_path)), faults(tmp_path)) == (1, [])
    for episode, seed in zip(Dataset(write(tmp_path, [rows(2)])), (0, 2), strict=True):
        assert_holds(episode, rows(seed))
    assert faults(tmp_path) == []


def test_a_disk_that_fills_in_a_long_episode_stops_it_without_a_hang(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (50, 64, 96, 3), np.uint8)
    with DatasetWriter(tmp_path, fps=FPS, features={CAMERA: FEATURES[CAMERA]}) as writer:
        episode = writer.episode("stack")
        with room_for(5000), pytest.raises(RollwrightError, match="File too large"):
            for _ in range(1000):
                episode.extend({CAMERA: noise})
        with pytest.raises(UsageError, match="half written"):
            episode.finish()
    assert len(Dataset(tmp_path)) == 0


def test_adding_a_frame_does_not_wait_for_the_encoder(tmp_path, monkeypatch):
    go_on, count = threading.Event(), encoding.pixel_counts
    monkeypatch.setattr(encoding, "pixel_counts", lambda frame: count(frame) * go_on.wait())
    with DatasetWriter(tmp_path, fps=FPS, features=FEATURES) as writer:
        episode = writer.episode("stack")
        episode.extend(rows(0))
        episode.finish(wait=False)
        assert len(writer) == 0
        go_on.set()
    assert_holds(Dataset(tmp_path)[0], rows(0))


def test_a_frame_is_copied_before_its_buffer_is_used_again(tmp_path, monkeypatch):
    go_on, count = threading.Event(), encoding.pixel_counts
    monkeypatch.setattr(encoding, "pixel_counts", lambda frame: go_on.wait() * count(frame))
    frames = rows(0, 8)[CAMERA]
    buffer = np.empty_like(frames[0])
    with DatasetWriter(tmp_path, fps=FPS, features={CAMERA: FEATURES[CAMERA]}) as writer:
        episode = writer.episode("stack")
        for buffer[:] in frames:
            episode.add({CAMERA: buffer})
        go_on.set()
        episode.finish()
    assert list(map(number_in, Dataset(tmp_path)[0][CAMERA])) == list(map(number_in, frames))


def test_frames_do_not_pile_up_before_the_encoder(tmp_path, monkeypatch):
    encoded, count = [], encoding.pixel_counts
    monkeypatch.setattr(encoding, "pixel_counts", lambda frame: encoded.append(None) or count(frame))
    frame = rows(0, 1)[CAMERA][0]
    with DatasetWriter(tmp_path, fps=FPS, features={CAMERA: FEATURES[CAMERA]}) as writer:
        episode = writer.episode("stack")
        episode.extend({CAMERA: np.broadcast_to(frame, (300, *frame.shape))})
        assert len(encoded) >= 300 - 65  # the queue's, and the one in the encoder
