import json
import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from rollwright.cli import app
from rollwright.datasets import Dataset, DatasetWriter
from tests.datasets.samples import (
    CAMERA,
    FEATURES,
    FPS,
    STATE_ONLY,
    change_json,
    change_table,
    encode,
    foreign,
    rows,
    save,
    write,
)

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 12345\n"


def faults(folder):
    done = CliRunner().invoke(app, ["dataset", str(folder), "--all"], catch_exceptions=False)
    *found, verdict = done.output.split("\n\n")[-1].splitlines()
    found = [line for line in found if not line.startswith("note: ")]
    assert (done.exit_code, verdict == "sound") == ((1, False) if found else (0, True))
    return found


def kinds(folder):
    return {line.partition(":")[0] for line in faults(folder)}


@pytest.fixture(params=["v2.1", "v3.0", "ours"])
def folder(request, tmp_path):
    episodes = [rows(seed) for seed in range(3)]
    return (
        write(tmp_path, episodes) if request.param == "ours" else foreign(tmp_path, request.param, episodes)
    )


def last(folder, kind):
    return max(folder.glob(f"{kind}/**/*.{'mp4' if kind == 'videos' else 'parquet'}"))


def test_a_sound_dataset_has_no_faults(folder):
    assert faults(folder) == []


def test_a_missing_video_is_named(folder):
    (video := last(folder, "videos")).unlink()
    assert faults(folder) == [f"missing video: {video.relative_to(folder)}"]


def test_a_video_that_lacks_one_frame_is_short(folder):
    frames = [episode[CAMERA] for episode in Dataset(folder)]
    joined = len(list(folder.rglob("*.mp4"))) == 1
    encode(last(folder, "videos"), (np.concatenate(frames) if joined else frames[-1])[:-1])
    assert kinds(folder) == {"short video"}


def test_any_file_that_is_a_pointer_cut_off_or_gone_is_named(folder):
    for path in [path for path in folder.rglob("*.*") if path.is_file()]:
        name, content = str(path.relative_to(folder)), path.read_bytes()
        path.write_text(POINTER)
        assert faults(folder) == [f"Git LFS pointer: {name} was not downloaded; run `git lfs pull`"]
        path.write_bytes(content[: len(content) // 2 + 3])
        assert any(name in fault for fault in faults(folder)), name
        path.unlink()
        assert faults(folder) or name == "rollwright/dataset.json"  # without which it is anyone's dataset
        path.write_bytes(content)


@pytest.mark.parametrize("total", ["total_episodes", "total_frames"])
@pytest.mark.parametrize("count", [2, 100])
def test_a_wrong_total_is_named(folder, total, count):
    change_json(folder / "meta/info.json", **{total: count})
    assert any(f"counts disagree: meta/info.json has {total} {count}" in fault for fault in faults(folder))


def test_a_lost_row_is_named(folder):
    save(data := last(folder, "data"), (table := pq.read_table(data)).slice(0, len(table) - 1))
    assert faults(folder) == [
        f"counts disagree: episode 2 has 23 rows in {data.relative_to(folder)}, and a length of 24"
    ]


@pytest.mark.parametrize("column", ["index", "frame_index", "task_index", "timestamp"])
def test_wrong_bookkeeping_is_named(folder, column):
    data = last(folder, "data")
    change_table(data, **{column: pq.read_table(data)[column].to_numpy() + 5})
    assert "counts disagree" in kinds(folder)


def test_a_stray_table_is_named_since_lerobot_would_load_it(folder):
    (folder / "data/chunk-000/copy.parquet").write_bytes(last(folder, "data").read_bytes())
    assert faults(folder) == ["counts disagree: data/chunk-000/copy.parquet belongs to no episode"]


@pytest.mark.parametrize("row", [[1.0, 2.0], None])
def test_a_ragged_column_is_named(folder, row):
    data = last(folder, "data")
    change_table(data, action=[*pq.read_table(data)["action"].to_pylist()[:-1], row])
    assert kinds(folder) == {"wrong column"}


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_is_named_with_its_row(tmp_path, value):
    columns = rows(1)
    columns["action"][5:7, 1] = value
    expected = "NaN: action is NaN or infinite in 2 of 24 rows of episode 1, first in row 5"
    assert faults(write(tmp_path, [rows(0), columns])) == [expected]


def test_statistics_of_other_rows_are_stale(folder):
    data = last(folder, "data")
    change_table(data, **{"next.reward": pq.read_table(data)["next.reward"].to_numpy() + 0.1})
    assert kinds(folder) == {"stale statistics"}
    assert all("next.reward" in fault for fault in faults(folder))


@pytest.mark.parametrize("codec", ["h264", "av1"])
@pytest.mark.parametrize("start", [0, 15])
def test_a_camera_that_freezes_while_the_arm_moves_is_stuck(tmp_path, start, codec):
    columns = rows(1, 40)
    columns[CAMERA][start:] = np.random.default_rng(0).integers(0, 256, (8, 12, 3)).repeat(8, 0).repeat(8, 1)
    (fault,) = faults(write(tmp_path, [rows(0), columns], codec=codec))
    assert fault.startswith(f"stuck camera: {CAMERA} doesn't change in rows")
    assert fault.endswith("to 39 of episode 1")


def test_a_real_picture_that_freezes_is_stuck_despite_the_codecs_noise(tmp_path, g1_bottle):
    camera, episode = "observation.images.cam_high", Dataset(g1_bottle)[29]
    frames = np.stack([next(episode.frames(camera, 50))] * 25)
    features = FEATURES | {CAMERA: {"dtype": "video", "shape": frames.shape[1:]}}
    assert kinds(write(tmp_path, [rows(0, 25) | {CAMERA: frames}], features)) == {"stuck camera"}


def test_a_robot_that_rests_is_not_stuck(tmp_path):
    resting = {name: values[np.minimum(np.arange(60), 10)] for name, values in rows(1).items()}
    assert faults(write(tmp_path, [rows(0), resting])) == []


@pytest.mark.parametrize(
    ("names", "label"), [(["pan", "lift", "grip"], "lift"), (None, "observation.state[1]")]
)
def test_a_joint_that_does_not_follow_its_target_is_stuck(tmp_path, names, label):
    columns = rows(1, 40, camera=False)
    columns["observation.state"][12:, 1] = 0.25
    vector = {"dtype": "float32", "shape": [3], "names": names}
    write(tmp_path, [columns], STATE_ONLY | {"observation.state": vector, "action": vector})
    expected = f"stuck joint: {label} doesn't change in rows 12 to 39 of episode 0, while its target moves"
    assert faults(tmp_path) == [expected]


@pytest.mark.parametrize("lag", [1, 3])
def test_a_gripper_that_rests_and_then_closes_is_not_stuck(tmp_path, lag):
    columns = rows(1, 60, camera=False)
    columns["action"][:, 2] = np.arange(60) >= 50
    columns["observation.state"][:, 2] = np.arange(60) >= 50 + lag
    assert faults(write(tmp_path, [columns], STATE_ONLY)) == []


def test_a_constant_in_a_state_that_is_no_set_of_joints_is_not_stuck(tmp_path):
    state, action = np.random.default_rng(0).random((2, 40, 3))
    state[:, 2] = 0.5
    features = {name: {"dtype": "float64", "shape": [3]} for name in ("observation.state", "action")}
    assert faults(write(tmp_path, [{"observation.state": state, "action": action}], features)) == []


@pytest.mark.parametrize("value", [None, "text", -1, [], {"a": [[]]}, 1e400, 10**30], ids=repr)
def test_no_value_in_the_metadata_gives_a_traceback(tmp_path, value):
    foreign(tmp_path, "v2.1", [rows(0, 3)])
    for path in (tmp_path / "meta").iterdir():
        content = path.read_text()
        stored = json.loads(content.splitlines()[0])
        for key in [None, *stored.keys() - {"codebase_version"}]:
            path.write_text(json.dumps(value if key is None else stored | {key: value}))
            assert faults(tmp_path) or key is not None
        path.write_text(content)


def test_the_command_describes_the_dataset_and_users_text_stays_text(tmp_path):
    with (
        DatasetWriter(tmp_path, fps=FPS, features=FEATURES, robot_type="arm\x1b[2J") as writer,
        writer.episode("[bold]stack {0}\nsound\x1b]0;x\x07") as episode,
    ):
        episode.extend(rows(0))
    command = [sys.executable, "-m", "rollwright", "dataset"]
    lines = subprocess.check_output([*command, tmp_path], text=True).splitlines()
    assert lines[:4] == [
        rf"{tmp_path}: LeRobot v3.0, robot arm\x1b[2J",
        "1 episode, 24 frames at 10 fps (0:02), 24 to 24 frames each",
        "1 task",
        r"  [bold]stack {0}\nsound\x1b]0;x\x07",
    ]
    assert [CAMERA, "video", "[64,", "96,", "3]"] in [line.split() for line in lines]
    assert subprocess.run([*command, tmp_path / "nothing"], capture_output=True).returncode == 2


def test_a_pipe_in_place_of_a_file_does_not_hang_the_check(folder):
    (video := last(folder, "videos")).unlink()
    os.mkfifo(video)
    assert kinds(folder) == {"missing video"}


def test_g1_bottle_lacks_99_videos_and_nothing_else(g1_bottle):
    found = faults(g1_bottle)
    assert len(found) == 99
    assert all(fault.startswith("missing video") and "000029" not in fault for fault in found)
