"""Recording and replaying through a real server."""

import time
from pathlib import Path

import numpy as np
import pytest

from rollwright.datasets import Dataset, DatasetWriter, encoding
from rollwright.experiment.run.perform import Tally
from rollwright.robot import RemoteEnv
from rollwright.robot.client.connection import LEASE_S
from tests.recording.walks import faults, performed
from tests.robot.servers import rollwright, serve

pytestmark = pytest.mark.slow
ARM = {
    "driver": "sim-arm",
    "max_speed": 2.0,
    "home": [0, 0, 0, None],
    "options": {"image_size": [48, 64]},
    "max_chunk_age_s": 60,
}
TOKEN = "a-token-for-this-test-only"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("ROLLWRIGHT_TOKEN", TOKEN)


@pytest.fixture(scope="module")
def unpaced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serve(folder, {**ARM, "realtime": False}, "--approve", "never", ROLLWRIGHT_TOKEN=TOKEN) as server:
        yield server


class Sway:
    """Asks for more than the speed limit allows. `mishap` is what it does before its third chunk."""

    def __init__(self, mishap=None, address=None):
        self.mishap, self.address = mishap, address

    def reset(self):
        self.chunks = 0

    def __call__(self, observation):
        self.chunks += 1
        if self.chunks == 3 and self.mishap == "dawdles":
            time.sleep(0.3)
        elif self.chunks == 3 and self.mishap == "raises":
            raise RuntimeError("the policy broke")
        elif self.chunks == 3 and self.mishap:
            assert rollwright(Path(self.mishap), "stop", self.address).returncode == 0
        return np.full((4, len(observation["position"])), 0.4 + 0.3 * (-1) ** self.chunks)


def on(server, seconds=0.7, chunk=4, **kwargs):
    return {
        "env": {"remote": server.address, "chunk": chunk, "kwargs": {"episode_duration_s": seconds}},
        "policy": {"type": "callable", "target": "tests.recording.test_robot:Sway", "kwargs": kwargs},
        "evaluate": {"episodes": 1},
        "record": {},
    }


def replayed(path, server, dataset, chunk):
    spec, tally = {**on(server, 60, chunk), "policy": {"type": "replay", "path": str(dataset)}}, Tally()
    return Dataset(performed(path, spec, tally=tally, seed=5).dataset)[0], tally.metrics


@pytest.mark.parametrize("chunk", [None, 8])
def test_a_recorded_episode_replays_to_the_same_states(tmp_path, unpaced, chunk):
    folder = performed(tmp_path / "recorded", on(unpaced))
    dataset, (line,) = Dataset(folder.dataset), folder.read_episodes()
    episode = dataset[0]
    assert (len(episode), dataset.fps, faults(folder.dataset)) == (line["length"], 30, {})
    assert episode["next.reward"].sum() == pytest.approx(line["reward"])
    assert dataset.features["action"]["names"] == dataset.facts["joint_names"]
    assert np.unique(episode["proposed"]) == pytest.approx([0.1, 0.7])
    assert np.abs(np.diff(episode["action"], axis=0)).max() == pytest.approx(2 / 30, rel=1e-4)
    again, metrics = replayed(tmp_path / "again", unpaced, folder.dataset, chunk)
    assert (metrics["replay_drift"], metrics["replayed_share"]) == (0, 1)
    for name in dataset.facts["columns"].values():
        np.testing.assert_array_equal(again[name], episode[name], name)


def test_an_arm_that_is_far_from_the_first_row_goes_there_slowly(tmp_path, unpaced, caplog):
    with RemoteEnv(unpaced.address) as env:
        names, space = env.joint_names, env.action_space
    actions = np.tile(np.float32([0.9] + [0.1] * (len(names) - 1)), (6, 1))
    feature = {"dtype": "float32", "shape": [len(names)], "names": [f"{name}.pos" for name in names]}
    with (
        DatasetWriter(
            tmp_path / "far", fps=30, features={"action": feature, "observation.state": feature}
        ) as far,
        far.episode("hold") as episode,
    ):
        episode.extend({"action": actions, "observation.state": actions})
    again, metrics = replayed(tmp_path / "again", unpaced, tmp_path / "far", 8)
    speeds = np.abs(np.diff(again["action"], axis=0)) * 30 / (space.high - space.low)
    assert 0.09 < speeds.max() <= 0.1001
    np.testing.assert_array_equal(again["action"][-6:], actions)
    assert metrics["replay_drift"] < 0.05
    assert f"{names[0]} is at" in caplog.text


def test_an_episode_that_the_run_never_finished_is_kept(tmp_path, unpaced):
    with pytest.raises(Exception, match="the policy broke"):
        performed(tmp_path, on(unpaced, mishap="raises"))
    (episode,) = Dataset(tmp_path / "dataset")
    assert (len(episode), episode.facts["line"]["end_reason"]) == (8, "interrupted")
    (line,) = performed(tmp_path, on(unpaced), resume=True).read_episodes()
    assert (line["index"], line["dataset_episode"]) == (0, 1)


def test_an_encoder_that_stalls_for_longer_than_the_lease_loses_no_frame(tmp_path, unpaced, monkeypatch):
    pauses, count = [LEASE_S + 1], encoding.pixel_counts
    monkeypatch.setattr(encoding, "_QUEUE_FRAMES", 1)
    monkeypatch.setattr(
        encoding, "pixel_counts", lambda f: time.sleep(pauses.pop() if pauses else 0) or count(f)
    )
    folder = performed(tmp_path, on(unpaced))
    (episode,), (line,) = Dataset(folder.dataset), folder.read_episodes()
    assert (line["end_reason"], len(episode["observation.images.image"])) == ("time_limit", 21)
    assert np.diff(episode["time"]).max() > LEASE_S


def test_a_paced_arm_marks_its_waits_and_a_stop_keeps_the_episode(tmp_path):
    with serve(tmp_path, ARM, "--approve", "never") as server:
        folder = performed(tmp_path / "slow", on(server, 3, mishap="dawdles"))
        (episode,), (line,) = Dataset(folder.dataset), folder.read_episodes()
        assert len(episode) == line["length"]
        assert episode["next.reward"].sum() == pytest.approx(line["reward"], rel=1e-5)
        assert episode["late"][8] and np.diff(episode["time"])[7] >= 0.3
        assert f"of {len(episode)} rows came late" in rollwright(tmp_path, "dataset", folder.dataset).stdout
        folder = performed(tmp_path / "stopped", on(server, 60, mishap=str(tmp_path), address=server.address))
    (episode,), (line,) = Dataset(folder.dataset), folder.read_episodes()
    assert (line["end_reason"], line["dataset_episode"], len(episode)) == ("stopped", 0, 8)
    assert episode.facts["line"]["end_reason"] == "stopped"
    assert episode["next.truncated"][-1] and not episode["next.success"].any()
