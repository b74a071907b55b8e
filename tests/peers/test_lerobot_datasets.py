"""Real LeRobot 0.7.1 loads what we write, and we read what it writes.

`make test-lerobot-datasets` runs it. LeRobot's dataset code needs Python 3.12 and torch. PyPI's torch brings
gigabytes of CUDA, so that target takes conda-forge's, with micromamba.

LeRobot decodes with PyAV there, as torchcodec is left out.
"""

import os
import shutil

import numpy as np
import pytest

from rollwright.datasets import Dataset, DatasetWriter
from rollwright.results.folder import RunFolder
from tests.datasets.samples import CAMERA, FEATURES, FPS, number_in, rows, write
from tests.datasets.test_check import faults
from tests.datasets.test_kills import kills
from tests.policies.playing import run
from tests.recording import walks

pytestmark = pytest.mark.peers
MORE = {
    "observation.grid": {"dtype": "float32", "shape": [2, 3], "names": None},
    "observation.gripper": {"dtype": "float64", "shape": [1], "names": None},
    "contacts": {"dtype": "int64", "shape": [2], "names": None},
    "note": {"dtype": "string", "shape": [1], "names": None},
}


@pytest.fixture(scope="module")
def lerobot(tmp_path_factory):
    """Its dataset class, with no way to the Hub, to which it turns when a file is missing."""
    home = str(tmp_path_factory.mktemp("huggingface"))
    os.environ.update(HF_HOME=home, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset


def load(lerobot, folder, **options):
    return lerobot("local/test", root=folder, video_backend="pyav", **options)


def all_rows(seed, length):
    random = np.random.default_rng(seed)
    return rows(seed, length) | {
        "observation.grid": random.random((length, 2, 3), np.float32),
        "observation.gripper": random.integers(0, 64, (length, 1)) / 64,  # LeRobot gives tensors of float32
        "contacts": random.integers(0, 1 << 40, (length, 2)),
        "note": np.array([f"é {tick}" for tick in range(length)], object),
    }


def assert_same(theirs, episodes, tasks, frame_error):
    assert (theirs.num_episodes, len(theirs)) == (len(episodes), sum(map(len, tasks)))
    row = 0
    for index, columns in enumerate(episodes):
        for tick, task in enumerate(tasks[index]):
            item = theirs[row]
            assert [item[key] for key in ("task", "episode_index", "frame_index", "index")] == [
                task,
                index,
                tick,
                row,
            ]
            assert item["timestamp"] == np.float32(tick / FPS)
            for name, values in columns.items():
                if name in theirs.meta.camera_keys:
                    frame = (item[name].permute(1, 2, 0).numpy() * 255).round()
                    assert number_in(frame) == number_in(values[tick])
                    assert np.abs(frame - values[tick]).mean() <= frame_error
                else:
                    assert np.array_equal(np.squeeze(np.asarray(item[name])), np.squeeze(values[tick])), name
            row += 1


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_lerobot_loads_every_value_that_we_wrote(lerobot, tmp_path, codec):
    episodes = [all_rows(seed, length) for seed, length in enumerate([24, 1, 9, 15])]
    tasks = [["stack"] * 20 + ["sort é"] * 4, ["42"], ["sort é"] * 9, ["stack"] * 15]
    for some in ([0], [1, 2, 3]):
        with DatasetWriter(tmp_path, fps=FPS, features=FEATURES | MORE, codec=codec) as writer:
            for index in some:
                episode = writer.episode("")
                for tick, task in enumerate(tasks[index]):
                    episode.add({name: values[tick] for name, values in episodes[index].items()}, task=task)
                episode.finish({"seed": index}, wait=False)
    theirs = load(lerobot, tmp_path)
    assert_same(theirs, episodes, tasks, frame_error=4)
    actions = np.concatenate([columns["action"] for columns in episodes])
    np.testing.assert_allclose(
        theirs.meta.stats["action"]["q01"], np.quantile(actions, 0.01, axis=0), rtol=1e-6
    )
    assert theirs.meta.stats[CAMERA]["mean"].shape == (3, 1, 1)


def test_lerobot_loads_a_camera_with_odd_sides(lerobot, tmp_path):
    frames = rows(0, 5)[CAMERA][:, :63, :95]
    write(tmp_path, [{CAMERA: frames}], {CAMERA: {"dtype": "video", "shape": [63, 95, 3]}})
    assert_same(load(lerobot, tmp_path), [{CAMERA: frames}], [["stack"] * 5], frame_error=4)


def test_lerobot_loads_what_a_kill_at_any_step_left(lerobot, tmp_path):
    kills(tmp_path, "every_step")
    counts = set()
    for folder in tmp_path.glob("killed-*"):
        counts.add(count := len(Dataset(folder)))
        episodes = [rows(index, 3 + index % 5) for index in range(count)]
        tasks = [[f"task {index // 2}"] * len(columns["action"]) for index, columns in enumerate(episodes)]
        assert_same(load(lerobot, folder), episodes, tasks, frame_error=4)
    assert counts == {2, 3}


def write_without_rewards(folder, episodes, features):
    """As on a robot that gives none."""
    features = features | {"next.reward": {"dtype": "float32", "shape": [1]}}
    return write(folder, [columns | {"next.reward": np.full(24, np.nan)} for columns in episodes], features)


def test_lerobots_own_tools_edit_what_we_wrote(lerobot, tmp_path):
    from lerobot.datasets.dataset_tools import delete_episodes

    episodes = [
        {name: values for name, values in rows(seed).items() if name != "next.reward"} for seed in range(3)
    ]
    theirs = load(lerobot, write_without_rewards(tmp_path / "ours", episodes, FEATURES))
    delete_episodes(theirs, [1], output_dir=tmp_path / "edited")
    assert_same(load(lerobot, tmp_path / "edited"), episodes[::2], [["stack"] * 24] * 2, frame_error=4)
    assert {fault.split(" is ")[0] for fault in faults(tmp_path / "edited")} == {"NaN: next.reward"}


def test_lerobot_merges_datasets_with_a_depth_map_among_their_cameras(lerobot, tmp_path):
    from lerobot.datasets.dataset_tools import merge_datasets

    depth = "observation.images.depth"
    features = {"action": FEATURES["action"], depth: {"dtype": "uint16", "shape": [4, 6]}}
    episodes = [{"action": rows(n)["action"], depth: np.full((24, 4, 6), n, np.uint16)} for n in range(2)]
    theirs = load(lerobot, write_without_rewards(tmp_path / "ours", episodes, features))
    merge_datasets([theirs, theirs], "local/test", output_dir=tmp_path / "merged")
    assert_same(load(lerobot, tmp_path / "merged"), episodes * 2, [["stack"] * 24] * 4, frame_error=0)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The dataset of a real `rollwright run`, with a camera, chunks and several slots."""
    folder = tmp_path_factory.mktemp("run")
    shutil.copy(walks.__file__, folder)  # one of LeRobot's dependencies installs a package `tests`
    spec = walks.walk(6, {"camera": True, "nested": True}, target="walks:Walk", num_envs=2, chunk=3)
    run(folder, {"walk": {**spec, "task": "walk é"}})
    return RunFolder.of(folder / "out", "walk", 0)


def test_lerobot_loads_every_value_of_a_recording(lerobot, recording):
    walks.assert_in_step(recording, 6, camera=True, nested=True)  # our reader's values are the env's
    ours, theirs = Dataset(recording.dataset), load(lerobot, recording.dataset)
    assert theirs.meta.camera_keys == ["observation.images.top"]
    rows = map(theirs.__getitem__, range(len(theirs)))
    for episode in ours:
        columns = {name: episode[name] for name in theirs.features}
        for tick, row in zip(range(len(episode)), rows, strict=False):
            assert row["task"] == "walk é"
            for name, values in columns.items():
                is_camera = name in theirs.meta.camera_keys
                value = (row[name].permute(1, 2, 0) * 255).round() if is_camera else row[name]
                assert np.array_equal(np.squeeze(value.numpy()), np.squeeze(values[tick])), name
    assert len(theirs) == len(ours.column("index"))


def test_lerobot_trains_a_policy_on_a_recording(lerobot, recording):
    import torch
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.factory import make_policy, make_pre_post_processors

    torch.manual_seed(0)
    theirs = load(lerobot, recording.dataset, delta_timestamps={"action": [tick / 10 for tick in range(4)]})
    sizes = {"dim_model": 32, "dim_feedforward": 32, "n_heads": 2, "n_encoder_layers": 1, "use_vae": False}
    config = ACTConfig(
        chunk_size=4, n_action_steps=4, pretrained_backbone_weights=None, device="cpu", **sizes
    )
    policy = make_policy(config, ds_meta=theirs.meta)
    prepare, _ = make_pre_post_processors(config, dataset_stats=theirs.meta.stats)
    batch = prepare(next(iter(torch.utils.data.DataLoader(theirs, batch_size=8, shuffle=True))))
    optimizer, losses = torch.optim.Adam(policy.parameters(), 3e-4), []
    for _ in range(8):
        loss, _ = policy(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("dtype", ["video", "image"])
def test_we_read_what_lerobot_wrote_as_its_own_reader_does(lerobot, tmp_path, dtype):
    features = FEATURES | MORE | {CAMERA: FEATURES[CAMERA] | {"dtype": dtype}}
    features = {name: {"names": None, **f, "shape": tuple(f["shape"])} for name, f in features.items()}
    writer = lerobot.create(
        "local/test", FPS, features, root=tmp_path / "theirs", use_videos=dtype == "video"
    )
    for seed, length in enumerate([24, 7, 40]):
        columns = all_rows(seed, length)
        for tick in range(length):
            frame = {name: np.atleast_1d(values[tick]) for name, values in columns.items()}
            task = "stack" if tick < 10 * seed else "sort"
            writer.add_frame(frame | {"note": columns["note"][tick], "task": task})
        writer.save_episode()
    writer.finalize()
    assert len(list(tmp_path.rglob("*.mp4"))) == (dtype == "video")  # joined
    ours = Dataset(tmp_path / "theirs")
    assert [episode.task for episode in ours] == ["sort", "stack", "stack"]
    episodes = [{name: episode[name] for name in episode} for episode in ours]
    assert_same(load(lerobot, tmp_path / "theirs"), episodes, [e.tasks for e in ours], frame_error=0)
    assert faults(tmp_path / "theirs") == []
