import json
import os
import shutil
import subprocess
import sys

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rollwright import RollwrightError, UsageError
from rollwright.datasets import Dataset
from tests.datasets.samples import (
    BOOKKEEPING,
    CAMERA,
    FEATURES,
    assert_holds,
    change_json,
    change_table,
    encode,
    foreign,
    number_in,
    rows,
    write,
)

EPISODES = [rows(0, 24), rows(1, 7), rows(2, 31)]
DATA = "data/chunk-000/file-000.parquet"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
TABLE = "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture
def joined(tmp_path):
    return foreign(tmp_path / "joined", "v3.0", EPISODES)


def declare(folder, name, **description):
    change_json(folder / "meta/info.json", features=FEATURES | BOOKKEEPING | {name: description})


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_strangers_dataset_reads_as_it_was_written(tmp_path, version):
    dataset = Dataset(foreign(tmp_path, version, EPISODES))
    assert (len(dataset), dataset.fps, dataset.facts) == (3, 10, {})
    assert [(e.index, len(e), e.task, e.facts) for e in dataset] == [
        (0, 24, "stack", {}),
        (1, 7, "sort", {}),
        (2, 31, "stack", {}),
    ]
    for index in (2, 0, 1):
        assert_holds(dataset[index], EPISODES[index])
    np.testing.assert_array_equal(dataset.column("action"), np.concatenate([e["action"] for e in EPISODES]))


@pytest.mark.parametrize("first_tick", [0, 3_000_000], ids=["early", "after 83 hours"])
@pytest.mark.parametrize(
    "encoder",
    [
        {"g": "2"},
        {"g": "250", "bf": "3"},
        {"x264-params": "keyint=9:min-keyint=9:scenecut=0:open-gop=1:bframes=3:b-adapt=0"},
        {"codec": "libx265", "x265-params": "keyint=9:scenecut=0:b-adapt=0:log-level=none"},
        {"codec": "libsvtav1", "g": "2", "preset": "12"},
    ],
    ids=["short groups", "long groups", "open groups", "hevc", "av1"],
)
def test_every_row_of_a_joined_video_gets_its_own_frame(tmp_path, first_tick, encoder):
    for episode in Dataset(foreign(tmp_path, "v3.0", EPISODES, first_tick, **encoder)):
        expected = [100 * episode.index + tick for tick in range(len(episode))]
        assert list(map(number_in, episode[CAMERA])) == expected
        assert [number_in(next(episode.frames(CAMERA, tick))) for tick in range(len(episode))] == expected


def test_changing_an_array_does_not_change_the_dataset(joined):
    dataset = Dataset(joined)
    dataset[0]["action"][:] = 0
    assert_holds(dataset[0], EPISODES[0])


def test_the_state_loads_without_the_videos(joined):
    shutil.rmtree(joined / "videos")
    episode = Dataset(joined)[1]
    assert_holds(episode, rows(1, 7, camera=False))
    with pytest.raises(RollwrightError, match=f"missing video: {VIDEO}"):
        episode[CAMERA]


def test_a_short_clip_never_borrows_the_next_episodes_frames(joined):
    change_table(joined / TABLE, **{f"videos/{CAMERA}/to_timestamp": [2.3, 3.1, 6.2]})
    with pytest.raises(RollwrightError, match="short video"):
        Dataset(joined)[0][CAMERA]


def test_a_camera_declared_channels_first_still_comes_channels_last(joined):
    declare(joined, CAMERA, dtype="video", shape=[3, 64, 96], names=["channels", "height", "width"])
    assert Dataset(joined).features[CAMERA]["shape"] == [64, 96, 3]
    assert_holds(Dataset(joined)[1], EPISODES[1])


@pytest.mark.parametrize(
    "names", [["a", "b", "c"], [["a", "b", "c"]], {"motors": ["a", "b", "c"]}, {"c": 2, "a": 0, "b": 1}]
)
def test_names_come_as_one_list(joined, names):
    declare(joined, "action", dtype="float32", shape=[3], names=names)
    assert Dataset(joined).features["action"]["names"] == ["a", "b", "c"]


def test_pictures_in_the_table_or_beside_it_are_decoded_exactly(joined):
    frames = np.concatenate([episode[CAMERA] for episode in EPISODES])
    cells = []
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(path := joined / f"{number}.png")
        cells.append({"bytes": path.read_bytes() if number % 2 else None, "path": path.name})
    cells[0]["path"] = "../elsewhere.png"
    change_table(joined / DATA, **{CAMERA: cells})
    declare(joined, CAMERA, dtype="image", shape=[64, 96, 3])
    np.testing.assert_array_equal(Dataset(joined)[2][CAMERA], EPISODES[2][CAMERA])
    with pytest.raises(RollwrightError, match="path outside"):
        Dataset(joined)[0][CAMERA]


def test_a_depth_video_is_not_passed_off_as_colours(joined):
    frames = np.concatenate([episode[CAMERA] for episode in EPISODES])
    encode(joined / VIDEO, frames, codec="libx265", pix_fmt="gray12le", **{"x265-params": "log-level=none"})
    with pytest.raises(RollwrightError, match="depth map"):
        Dataset(joined)[0][CAMERA]


def test_metadata_as_windows_saves_it_reads_the_same(tmp_path):
    for path in (foreign(tmp_path, "v2.1", EPISODES) / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert [episode.task for episode in Dataset(tmp_path)] == ["stack", "sort", "stack"]


def test_a_wrong_index_or_name_says_what_there_is(joined):
    dataset = Dataset(joined)
    assert dataset[-1].index == dataset[np.int64(2)].index == 2
    assert "action" in dataset[0]
    with pytest.raises(IndexError, match="the dataset has 3"):
        dataset[3]
    with pytest.raises(KeyError, match="did you mean 'action'"):
        dataset[0]["actions"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"codebase_version": "v1.6"}, r"reads v2.1 and v3.0"),
        ({"storage_format": "lance"}, "stored as lance"),
        ({"fps": 0}, "fps: Input should be greater"),
        ({"features": {"timestamp": {"dtype": "float32", "shape": [1, 1]}}}, "timestamp must be one number"),
        ({"features": {"action": {"dtype": "float32", "shape": [-1]}}}, "needs a shape"),
        ({"features": {CAMERA: {"dtype": "video", "shape": [10**6, 10**6, 3]}}}, "sides up to 8192"),
        ({"data_path": "data/{nothing}.parquet"}, "may use only chunk_index, file_index"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(joined, keys, message):
    change_json(joined / "meta/info.json", **keys)
    with pytest.raises(RollwrightError, match=message):
        Dataset(joined)


def test_huge_or_deep_metadata_is_refused(joined):
    (info := joined / "meta/info.json").write_text("[" * 100_000)
    with pytest.raises(RollwrightError, match="unreadable file"):
        Dataset(joined)
    os.truncate(info, 65 << 20)
    with pytest.raises(RollwrightError, match="limit of 64 MiB"):
        Dataset(joined)


def test_a_folder_that_is_no_dataset_is_the_callers_mistake(tmp_path):
    with pytest.raises(UsageError, match="not a LeRobot dataset: there is no such folder"):
        Dataset(tmp_path / "nothing")


@pytest.mark.parametrize("given", ["", "runs/demos/seed-0"])
def test_an_output_folder_in_place_of_its_dataset_points_to_it(tmp_path, given):
    write(tmp_path / "runs/demos/seed-0/dataset", [rows(0, 3)])
    with pytest.raises(UsageError, match=r"did you mean .*/runs/demos/seed-0/dataset\?"):
        Dataset(tmp_path / given)


@pytest.mark.parametrize("way", ["relative", "absolute", "linked file", "linked folder"])
def test_no_path_leads_out_of_the_folder(joined, tmp_path, way):
    outside = shutil.copytree(joined, tmp_path / "outside")
    if way.startswith("linked"):
        name = DATA if way == "linked file" else "data"
        (joined / name).rename(tmp_path / "gone")
        (joined / name).symlink_to(outside / name)
    else:
        change_json(
            joined / "meta/info.json", data_path=f"{outside if way == 'absolute' else '../outside'}/{DATA}"
        )
    with pytest.raises(RollwrightError, match="path outside"):
        Dataset(joined)[0]["action"]


def test_a_playlist_named_as_a_video_is_not_followed(joined):
    (joined / VIDEO).rename((joined / VIDEO).with_name("other.mp4"))
    (joined / VIDEO).write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(RollwrightError, match="unreadable file"):
        Dataset(joined)[0][CAMERA]


@pytest.mark.parametrize("blobs", ["datasets--lab--cubes/blobs", "blobs/ab"], ids=["own", "shared"])
def test_a_hugging_face_cache_reads_through_its_links(joined, tmp_path, blobs):
    snapshot = tmp_path / "hub/datasets--lab--cubes/snapshots/0123abc"
    (blobs := tmp_path / "hub" / blobs).mkdir(parents=True)
    for number, path in enumerate(path for path in joined.rglob("*") if path.is_file()):
        (link := snapshot / path.relative_to(joined)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(shutil.copy(path, blobs / str(number)), link.parent))
    assert_holds(Dataset(snapshot)[2], EPISODES[2])
    (snapshot / DATA).unlink()
    (snapshot / DATA).symlink_to(joined / DATA)
    with pytest.raises(RollwrightError, match="path outside"):
        Dataset(snapshot)[0]["action"]


def test_reading_needs_neither_torch_nor_pillow(joined):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'PIL', 'lerobot']))\n"
        f"from rollwright.datasets import Dataset; print(Dataset(sys.argv[1])[1][{CAMERA!r}].shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, joined], text=True) == "(7, 64, 96, 3)\n"


def test_g1_bottle_equals_what_pyarrow_and_pyav_read(g1_bottle):
    dataset = Dataset(g1_bottle)
    assert (len(dataset), dataset.fps, len(dataset.column("action"))) == (100, 30, 35_965)
    for episode, path in zip(dataset, sorted(g1_bottle.glob("data/*/*.parquet")), strict=True):
        assert episode.task == json.loads((g1_bottle / "meta/tasks.jsonl").read_text())["task"]
        for name, values in pq.read_table(path).to_pydict().items():
            np.testing.assert_array_equal(episode[name], values)
    with av.open(str(next(g1_bottle.glob("videos/*/*/*.mp4")))) as video:
        frames = dataset[29].frames("observation.images.cam_high")
        for ours, theirs in zip(frames, video.decode(video=0), strict=True):
            assert np.array_equal(ours, theirs.to_ndarray(format="rgb24"))


def test_a_broken_line_of_the_metadata_is_named_by_its_number(tmp_path):
    tasks = foreign(tmp_path, "v2.1", [rows(0, 3)]) / "meta/tasks.jsonl"
    tasks.write_text(tasks.read_text() + '{"task_index": 2,}\n')
    with pytest.raises(RollwrightError, match=r"meta/tasks\.jsonl: .*line 3 column 1[78]"):
        Dataset(tmp_path)
