import numpy as np
import pytest
from gymnasium import spaces

from rollwright.datasets import Dataset, DatasetWriter
from rollwright.errors import UsageError
from rollwright.experiment.run.perform import Tally
from rollwright.policies.adapters.replay.drift import drift_in_words
from tests.policies.playing import rollwright
from tests.recording.walks import Walk, performed, walk


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return performed(tmp_path_factory.mktemp("recorded"), walk(3)).dataset


def replay(path, episode=0, kwargs=None, **env):
    policy = {"type": "replay", "path": str(path), "episode": episode}
    return {**walk(2, kwargs, **env), "policy": policy}


def played(folder, spec):
    tally = Tally()
    return performed(folder, spec, tally=tally, seed=7).read_episodes(), tally.metrics


def foreign(path, actions, fps=10, states=None):
    columns = {"action": np.array(actions, np.float32)}
    columns |= {} if states is None else {"observation.state": np.array(states, np.float32)}
    features = {name: {"dtype": "float32", "shape": rows.shape[1:]} for name, rows in columns.items()}
    with DatasetWriter(path, fps=fps, features=features) as writer, writer.episode("walk") as episode:
        episode.extend(columns)
    return path


@pytest.mark.parametrize(("kwargs", "chunk"), [({}, None), ({"nested": True}, None), ({"nested": True}, 4)])
def test_a_replay_repeats_the_episode_from_its_seed(tmp_path, kwargs, chunk):
    source = performed(tmp_path / "source", walk(3, kwargs))
    original = source.read_episodes()[2]
    lines, metrics = played(tmp_path, replay(source.dataset, 2, kwargs, chunk=chunk))
    for line in lines:
        assert [line[key] for key in ("seed", "reward", "length", "success")] == [
            original[key] for key in ("seed", "reward", "length", "success")
        ]
    assert (metrics["replay_drift"], metrics["replayed_share"]) == (0, 1)
    np.testing.assert_array_equal(
        Dataset(tmp_path / "dataset")[1]["action"], Dataset(source.dataset)[2]["action"]
    )


@pytest.mark.parametrize("chunk", [None, 3])
def test_the_drift_names_its_joint_and_tick(tmp_path, recorded, chunk):
    ticks = len(Dataset(recorded)[0])
    lines, metrics = played(tmp_path, replay(recorded, 0, {"drift": 0.25}, chunk=chunk))
    assert metrics["replay_drift"] == pytest.approx(0.25 * ticks)
    assert (lines[0]["replay"]["joint"], lines[0]["replay"]["tick"]) == ("observation.state[1]", ticks)


class Glitching(Walk):
    def observe(self):
        seen = super().observe()
        return seen | {"position": seen["position"] * np.nan} if self.tick == 4 else seen


def test_a_state_that_is_nan_within_a_chunk_leaves_the_drift_unknown(tmp_path, recorded):
    spec = replay(recorded, chunk=3) | {"record": None}
    spec["env"]["target"] = f"{__name__}:Glitching"
    lines, metrics = played(tmp_path, spec)
    assert metrics["replay_drift"] is None
    assert drift_in_words(lines) == ["the replay's observation.state[0] was NaN or infinite at tick 4"]


@pytest.mark.parametrize("chunk", [None, 2])
def test_a_replay_ends_when_the_recording_does(tmp_path, chunk):
    lines, metrics = played(tmp_path, replay(foreign(tmp_path / "theirs", [[0.5, 0]] * 3), chunk=chunk))
    assert [(line["length"], line["end_reason"]) for line in lines] == [(3, "replayed")] * 2
    assert metrics["replay_drift"] is None  # it holds no state


def test_a_replay_that_a_time_limit_stopped_has_no_drift_to_pass_on(tmp_path, recorded):
    _, metrics = played(tmp_path, replay(recorded, max_episode_steps=2))
    assert (metrics["replay_drift"], metrics["replayed_share"]) == (None, 2 / len(Dataset(recorded)[0]))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"actions": [[0, 0, 0]]}, r"shape \[3\], and the env takes 2"),
        ({"actions": [[0, 90]]}, "other units"),
        ({"actions": [[0, 0], [0, np.nan]]}, "tick 1 is NaN"),
        ({"actions": [[0, 0]], "fps": 30}, "recorded at 30 Hz, and the env runs at 10 Hz"),
        ({"actions": [[0, 0]], "states": [[1, 2, 3]]}, r"observation.state has shape \[3\]"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused(tmp_path, dataset, message):
    with pytest.raises(UsageError, match=message):
        played(tmp_path, replay(foreign(tmp_path / "theirs", **dataset)))


class ArmInDegrees(Walk):
    hardware = True

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-90, 90, (2,), np.float32)


def test_a_strangers_radians_do_not_move_a_machine_that_takes_degrees(tmp_path):
    radians, target = np.array([[0.1, -0.3], [0.5, 0.2]]), f"{__name__}:ArmInDegrees"
    with pytest.raises(UsageError, match=r"hardly leave zero.*other units"):
        played(tmp_path, replay(foreign(tmp_path / "radians", radians), target=target))
    _, metrics = played(tmp_path, replay(foreign(tmp_path / "degrees", np.degrees(radians)), target=target))
    assert metrics["replayed_share"] == 1


def test_what_would_change_the_rows_is_refused(tmp_path, recorded):
    with pytest.raises(UsageError, match="has no episode 3"):
        played(tmp_path, replay(recorded, 3))
    with pytest.raises(UsageError, match="num_envs above 1"):
        played(tmp_path, replay(recorded, num_envs=2))
    with pytest.raises(UsageError, match="action connectors"):
        played(tmp_path, {**replay(recorded), "connectors": {"action": [{"type": "clip"}]}})


def test_the_command_checks_a_replay_gates_its_drift_and_puts_it_in_words(tmp_path, recorded):
    (tmp_path / "rig.yaml").write_text(f"""
runs:
  rig:
    env: {{target: "tests.recording.walks:Walk", kwargs: {{drift: 0.25}}}}
    policy: {{type: replay, path: {recorded}}}
    evaluate: {{episodes: 1}}
    gate: {{upper_thresholds: {{replay_drift: 0.1}}}}
""")
    checked = rollwright("check", "rig.yaml", cwd=tmp_path)
    assert "the replay policy fits" in checked.stdout, checked.stderr
    done, ticks = rollwright("run", "rig.yaml", "--in-process", cwd=tmp_path), len(Dataset(recorded)[0])
    assert done.returncode == 1
    assert f"drifted by up to {0.25 * ticks:g}, in observation.state[1] at tick {ticks}" in done.stdout


def test_a_hand_ends_a_replay(tmp_path, recorded):
    lines, metrics = played(tmp_path, replay(recorded, teleop={"target": "tests.recording.walks:Nudge"}))
    assert (lines[0]["length"], lines[0]["end_reason"], metrics["replay_drift"]) == (3, "taken_over", None)
