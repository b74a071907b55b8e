"""What needs no LeRobot: refusing a folder or an env, and each slot's memory. The rest is in tests/peers."""

import importlib.util
import json
import re

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.ticks import Ticks
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.features import Frames, action_column
from rollwright.policies.adapters.lerobot.folder import PolicyFolder
from rollwright.policies.adapters.lerobot.making import make_lerobot
from rollwright.policies.adapters.lerobot.policy import LeRobotPolicy
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.agent import Pipelines
from tests.peers.lerobot_folders import Seek
from tests.policies.playing import context, run

STATE, TOP = "observation.state", "observation.images.top"
INPUTS = {STATE: {"type": "STATE", "shape": [2]}, TOP: {"type": "VISUAL", "shape": [3, 48, 64]}}
MODES = {"STATE": "MEAN_STD", "VISUAL": "MEAN_STD", "ACTION": "MEAN_STD"}
SIZES = {STATE: 2, TOP: 3, "action": 2}
FITS = "lerobot is not installed"  # which is found out last


@pytest.fixture(autouse=True)
def no_lerobot(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "lerobot" else find(name, *more)
    )


def write(path, sizes=SIZES, value=1.0, steps=(), listed=None, reach=None, **changes):
    """A folder in LeRobot's layout, with no real weights."""
    config = {"type": "act", "input_features": INPUTS, "normalization_mapping": MODES, "chunk_size": 6}
    config |= {
        "output_features": {"action": {"type": "ACTION", "shape": [2]}},
        "n_action_steps": 3,
        **changes,
    }
    settings = {"features": listed or config["input_features"], "norm_map": config["normalization_mapping"]}
    step = {"config": settings, "state_file": "statistics.safetensors"}
    files = {
        "config.json": config,
        "policy_preprocessor.json": {"steps": [*steps, {"registry_name": "normalizer_processor", **step}]},
        "policy_postprocessor.json": {"steps": [{"registry_name": "unnormalizer_processor", **step}]},
        "model.safetensors": {},
    }
    path.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path / name).write_text(json.dumps(content))
    arrays = {
        f"{name}.{kind}": np.full(size, value) for name, size in sizes.items() for kind in ("mean", "std")
    }
    arrays |= {"action.min": np.full(2, -reach), "action.max": np.full(2, reach)} if reach else {}
    safetensors.numpy.save_file(arrays, path / "statistics.safetensors")
    return path


def trained_on(folder, root, fps=10, names=None, facts=None, camera=(48, 64, 3)):
    features = {"action": {"dtype": "float32", "shape": [2], "names": names}}
    features[TOP] = {"dtype": "video", "shape": camera}
    files = {"meta/info.json": {"fps": fps, "features": features}}
    for name, content in (files | ({"rollwright/dataset.json": {"facts": facts}} if facts else {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(content))
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "a/b", "root": root.name}}))


def refusal(path, chunk=None, hardware=False, connectors=None, units="mm", **keys):
    env = make_envs(EnvSpec(target="tests.peers.lerobot_folders:Seek", chunk=chunk), 0, 0)
    env.hardware, env.signature = hardware, {**env.signature, "units": [units] * 2}
    pipelines = Pipelines(
        EnvSpaces(env.observation_space, env.action_space, chunk), ConnectorsSpec(**connectors or {})
    )
    with pytest.raises(UsageError) as refused:
        make_lerobot(LeRobotSpec(type="lerobot", path=path.name, **keys), pipelines, env, path.parent)
    return str(refused.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, FITS),
        ({"sizes": {TOP: 3, "action": 2}}, "no statistics for observation.state"),
        ({"sizes": {STATE: 2, "action": 2}}, "no statistics for observation.images.top"),
        ({"sizes": {STATE: 2, TOP: 3, "so100.buffer.action": 2}}, "no statistics for action.*so100"),
        ({"sizes": {STATE: 2, "action": 2}, "normalization_mapping": MODES | {"VISUAL": "IDENTITY"}}, FITS),
        ({"normalization_mapping": MODES | {"ACTION": "MIN_MAX"}}, "MIN_MAX needs its min"),
        ({"listed": {TOP: INPUTS[TOP]}}, "no statistics for observation.state"),
        ({"value": np.inf}, "must be 2 finite numbers"),
        ({"sizes": SIZES | {"action": 1}}, "mean of action must be 2 finite"),
        ({"steps": [{"class": "their_code.Step"}]}, "their_code.Step needs code from outside LeRobot"),
        ({"steps": [{"registry_name": "a", "config": {"trust_remote_code": True}}]}, "outside LeRobot"),
        ({"type": "pi0"}, "'act', 'diffusion' or 'smolvla', got 'pi0'"),
        ({"input_features": {STATE: {"type": "STATE", "shape": [1, 2]}}}, r"shape \(2,\) here\n.*\(1, 2\)"),
        ({"input_features": {TOP: {"type": "VISUAL", "shape": [3, 64, 48]}}}, r"size.*\n.*\(64, 48, 3\)"),
        ({"input_features": {STATE: INPUTS[TOP]}, "sizes": SIZES | {STATE: 3}}, "must be a camera"),
        (
            {"output_features": {"action": {"type": "ACTION", "shape": [3]}}, "sizes": SIZES | {"action": 3}},
            "doesn't fit the env's actions",
        ),
        ({"temporal_ensemble_coeff": 0.01}, "can't play 3 rows"),
    ],
)
def test_a_folder_is_refused_with_its_cause(tmp_path, changes, cause):
    assert re.search(cause, refusal(write(tmp_path / "p", **changes)))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("policy_preprocessor.json", None, "older than LeRobot's processors"),
        ("policy_postprocessor.json", '{"steps": []}', "no statistics for action"),
        ("model.safetensors", None, "there is no file"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("statistics.safetensors", "cut", "statistics in .* can't be read"),
        ("adapter_config.json", "{}", "PEFT adapter"),
        ("config.json", '{"type": ', "can't be read as JSON"),
        ("config.json", "[" * 100_000, "can't be read as JSON"),
        ("tokenizer/tokenizer_config.json", '{"auto_map": {}}', "outside LeRobot"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_or_old_folder_is_refused(tmp_path, name, content, cause):
    tokenizer = {"registry_name": "tokenizer_processor", "artifacts": {"tokenizer_name": "tokenizer"}}
    file = write(tmp_path / "p", steps=[tokenizer]) / name
    file.parent.mkdir(exist_ok=True)
    file.unlink() if content is None else file.write_text(content)
    assert re.search(cause, refusal(tmp_path / "p"))


def test_a_path_that_is_not_the_folder_gets_a_hint(tmp_path):
    inner = write(tmp_path / "act/checkpoints/last/pretrained_model")
    assert f"did you mean {inner}?" in refusal(tmp_path / "act")
    assert "hf download" in refusal(tmp_path / "smolvla_base")


def test_columns_and_the_folders_own_renaming_lead_leaves_to_features(tmp_path):
    renaming = {"registry_name": "rename_observations_processor", "config": {"rename_map": {"front": "one"}}}
    inputs = {STATE: INPUTS[STATE], "one": INPUTS[TOP]}
    path = write(tmp_path / "p", SIZES | {"one": 3}, steps=[renaming], input_features=inputs)
    assert "`columns: {LEAF: front}`" in refusal(path)
    assert FITS in refusal(path, columns={"images/top": "front"})
    assert "did you mean 'images/top'" in refusal(path, columns={"images/tip": "front"})
    assert "two leaves" in refusal(path, columns={"images/top": "front", "position": "one"})


def test_a_named_leaf_wins_over_the_usual_one_and_any_layout_becomes_rgb(tmp_path):
    planes, pair = spaces.Box(0, 255, (3, 48, 64), np.uint8), spaces.Box(0, 9, (2,), np.int64)
    space = spaces.Dict(agent=pair, state=pair, top=planes)
    frames = Frames(PolicyFolder(write(tmp_path)), space, {"agent": STATE})
    seen = {"agent": np.array([[1, 2]]), "state": np.array([[3, 4]]), "top": planes.sample()[None]}
    frame = frames(seen, 0)
    assert (frame[STATE].tolist(), frame[STATE].dtype) == ([1, 2], np.float32)
    np.testing.assert_array_equal(frame[TOP], seen["top"][0].transpose(1, 2, 0))
    assert not np.shares_memory(frame[TOP], seen["top"])


def test_a_fine_tuned_smolvla_needs_its_own_datas_features_and_not_its_bases(tmp_path, caplog):
    camera = {"type": "VISUAL", "shape": [3, 256, 256]}
    inputs = {STATE: {"type": "STATE", "shape": [6]}, TOP: camera, "observation.images.camera3": camera}
    path = write(tmp_path / "p", type="smolvla", input_features=inputs, resize_imgs_with_padding=[512, 512])
    assert FITS in refusal(path)
    assert "it scales them itself" in caplog.text
    trained_on(path, tmp_path / "data", camera=(480, 640, 3))
    assert "(480, 640, 3)" in refusal(path)
    write(path, SIZES | {"observation.images.camera3": 3}, type="smolvla", input_features=inputs | INPUTS)
    assert "needs observation.images.camera3" in refusal(path)


@pytest.mark.parametrize(
    ("dataset", "keys", "cause"),
    [
        ({"names": ["motor_0", "motor_1"]}, {}, FITS),
        ({"fps": 30}, {}, "rate\n  policy: 30 Hz\n  env:    10 Hz"),
        ({"fps": 30}, {"control_hz": 10}, FITS),
        ({}, {"control_hz": 15}, "policy: 15 Hz"),
        ({"names": ["y.pos", "x.pos"]}, {}, "joint_names"),
        ({"facts": {"joint_names": ["a", "b"]}}, {}, "joint_names"),
        ({"facts": {"joint_names": ["x", "y"], "units": ["m", "m"]}}, {}, "units"),
    ],
)
def test_the_env_must_be_like_the_one_of_the_dataset(tmp_path, dataset, keys, cause):
    path = write(tmp_path / "outputs/p")
    trained_on(path, tmp_path / "data", **dataset)
    assert cause in refusal(path, **keys)


def test_on_hardware_doubt_is_a_refusal(tmp_path, caplog):
    path, known = write(tmp_path / "p"), {"hardware": True, "control_hz": 10}
    assert FITS in refusal(path)
    assert "its rate is unknown" in caplog.text
    assert "state that rate as policy.control_hz" in refusal(path, chunk=3, hardware=True)
    assert "needs env.chunk" in refusal(path, **known)
    assert FITS in refusal(path, chunk=3, **known)
    assert "units probably differ" in refusal(write(path, value=90.0), chunk=3, **known)


def test_a_policy_in_radians_moves_no_hardware_in_degrees(tmp_path):
    arm = {"chunk": 3, "hardware": True, "control_hz": 10}
    assert "is in degrees" in refusal(write(tmp_path / "p", reach=1.5), units="deg", **arm)
    assert FITS in refusal(tmp_path / "p", units="rad", **arm)
    assert FITS in refusal(write(tmp_path / "p", reach=40.0), units="deg", **arm)


def test_rows_that_it_cannot_give_are_refused(tmp_path):
    path = write(tmp_path / "p", type="diffusion", horizon=8, n_obs_steps=2)
    assert FITS in refusal(path, chunk=7)
    assert "predicts 7 rows, and env.chunk asks for 8" in refusal(path, chunk=8)
    assert "replan_steps asks for 8" in refusal(path, replan_steps=8)
    assert "env.chunk already sets" in refusal(path, chunk=2, replan_steps=2)
    resize = {"observation": [{"type": "resize", "height": 48, "width": 64}]}
    assert "last 2 ticks" in refusal(path, chunk=2, connectors=resize)


def test_a_run_is_refused_before_its_first_step(tmp_path):
    write(tmp_path / "p", sizes={"action": 2})
    env, policy = {"target": "tests.peers.lerobot_folders:Seek"}, {"type": "lerobot", "path": "p"}
    output = run(tmp_path, {"a": {"env": env, "policy": policy, "evaluate": {"episodes": 1}}}, exit_code=2)
    assert "no statistics" in output
    assert not list(tmp_path.glob("out/**/episodes.jsonl"))


class Echo:
    """Each row of its chunk is (the oldest position in the history, the row's number)."""

    def __init__(self, folder):
        self.folder = folder

    def predict(self, history, task, seed):
        return np.array([[history[0][STATE][0], row] for row in range(6)])

    def actions(self, predicted):
        return predicted


def echoing(path, space=Seek.action_space, chunk=None, **config):
    folder = PolicyFolder(write(path, **config))
    frames, actions = Frames(folder, Seek.observation_space, {}), action_column(folder, space, chunk)
    policy = LeRobotPolicy(Echo(folder), frames, actions, chunk or 2, chunk is not None)

    def act(position, **facts):
        seen = {"position": np.full((2, 2), position), "images": {"top": np.zeros((2, 48, 64, 3), np.uint8)}}
        return policy.act(seen, context(2, **facts))

    return act


@pytest.mark.parametrize("cause", [{"starts": [1]}, {"taken_over": np.array([False, True])}])
def test_a_start_or_a_take_over_clears_only_that_slots_queue_and_history(tmp_path, cause):
    act = echoing(tmp_path, type="diffusion", horizon=8, n_obs_steps=2)
    assert act(10, starts=[0, 1]).tolist() == [[10, 0], [10, 0]]
    assert act(11, **cause).tolist() == [[10, 1], [11, 0]]
    assert act(12).tolist() == [[11, 0], [11, 1]]


def test_in_chunks_the_history_is_of_ticks_and_never_guessed(tmp_path):
    act = echoing(tmp_path, spaces.Box(-99, 99, (3, 2)), chunk=3, type="diffusion", horizon=8, n_obs_steps=2)

    def told(*positions):
        count = len(positions)
        seen = {
            "position": np.outer(positions, [1, 1]),
            "images": {"top": np.zeros((count, 48, 64, 3), np.uint8)},
        }
        return {"ticks": Ticks(seen, None, None, *np.zeros((3, count)))}

    act(10, starts=[0, 1])
    assert act(13, infos=[told(10, 11, 12), told()])[:, 0, 0].tolist() == [12, 10]
    with pytest.raises(UsageError, match="doesn't tell those of a chunk"):
        act(16, infos=[{}, {}])


@pytest.mark.parametrize(("kind", "action"), [("smolvla", [11, 0]), ("act", [10, 1])])
def test_a_new_task_drops_the_queue_of_a_policy_that_reads_it(tmp_path, kind, action):
    act = echoing(tmp_path, type=kind)
    act(10, starts=[0, 1], task="left")
    assert act(11, task="right")[0].tolist() == action


def test_a_nested_action_gets_its_parts_in_a_recordings_order(tmp_path):
    rows = spaces.Box(-99, 99, (3, 1), np.float64)
    actions = echoing(tmp_path, spaces.Dict(grip=rows, arm=rows), chunk=3)(10, starts=[0, 1])
    assert (actions["arm"][1].tolist(), actions["grip"][1].tolist()) == ([[10]] * 3, [[0], [1], [2]])
