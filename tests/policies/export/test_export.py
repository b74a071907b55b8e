import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from rollwright import load_policy
from rollwright.connectors.connector import Connector, EnvSpaces, join_states
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.layout import Layout
from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.onnx.policy import OnnxPolicy
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import initial_weights
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec
from tests.policies.pictures import picture
from tests.policies.playing import REACH, assert_same_episodes, context, rollwright, run

JOINTS = spaces.Box(np.float32([-2, 0, 5]), np.float32([2, 1, 9]))
CHUNK = spaces.Box(np.tile(JOINTS.low, (4, 1)), np.tile(JOINTS.high, (4, 1)))
ARM = spaces.Dict(joints=JOINTS, force=spaces.Box(-50, 50, (2, 2), np.float64))
MIXED = spaces.Dict(
    mode=spaces.Discrete(3, start=-1),
    pair=spaces.Tuple([spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.Box(-1, 1, ())]),
    bits=spaces.MultiBinary(3),
    count=spaces.Box(-3, 3, (2,), np.int16),
    reach=spaces.Box(-np.inf, np.inf, (2,), np.float64),
)
CAMERA = spaces.Dict(top=spaces.Box(0, 255, (12, 16, 3), np.uint8), joints=JOINTS)
STACK, PREVIOUS, SMOOTH = {"type": "frame_stack", "frames": 3}, {"type": "previous"}, {"type": "smooth"}
DELTA = {"type": "delta_to_absolute", "position": "joints", "scale": [0.1, 0.2, 0.3]}
RESIZE = {"type": "resize", "height": 5, "width": 6}
FREE = spaces.Box(-np.inf, np.inf, (3,))


def save(folder, env, observation=(), action=(), activation="tanh", normalize=True, trained=True):
    """A checkpoint with random weights, and with statistics of the observation space."""
    network = MlpSpec(hidden=[16, 8], activation=activation)
    listed = ConnectorsSpec(observation=list(observation), action=list(action))
    config = PolicyConfig.for_env(env, {"joint_names": ["a", "b", "c"]}, network, listed, normalize)
    pipelines, inputs = config.pipelines(), Layout(env.observation, "observation")
    env.observation.seed(0)
    pipelines.observation(
        inputs.stack([env.observation.sample() for _ in range(32)]), context(32, training=True)
    )
    weights = initial_weights(
        network, pipelines.network_inputs, pipelines.network_inputs, ActionHead(pipelines.actions), 0
    )
    weights["actor.2.weight"] *= 150
    weights |= {name: bias + np.float32(0.1) for name, bias in weights.items() if name.endswith("bias")}
    path = folder / "last.safetensors"
    Checkpoint(config, pipelines.get_state() | join_states(network=weights), trained, {}).write(path)
    return path


def exported(folder, env, **options):
    summary = export_policy(save(folder, env, **options), folder / "policy.onnx")
    return make_adapter(
        OnnxSpec(type="onnx", path="policy.onnx"), env.observation, env.action, folder
    ), summary


CASES = {
    "plain": (EnvSpaces(JOINTS, JOINTS), {"normalize": False, "activation": "relu"}),
    "discrete": (
        EnvSpaces(spaces.Discrete(5), spaces.Discrete(4)),
        {"observation": [STACK], "activation": "elu"},
    ),
    "every-space": (EnvSpaces(MIXED, MIXED), {"observation": [PREVIOUS, STACK], "action": [SMOOTH]}),
    "select": (
        EnvSpaces(ARM, JOINTS),
        {
            "observation": [
                {"type": "normalize", "limit": 1},
                STACK,
                {"type": "select", "keys": {"a/b": "force"}},
            ],
            "action": [DELTA, SMOOTH, {"type": "clip"}],
        },
    ),
    "twice": (
        EnvSpaces(JOINTS, JOINTS),
        {
            "observation": [STACK, {**STACK, "frames": 1}, STACK],
            "action": [SMOOTH, SMOOTH, {"type": "rescale"}],
        },
    ),
    "chunks": (EnvSpaces(ARM, CHUNK, 4), {"observation": [PREVIOUS], "action": [DELTA, SMOOTH]}),
    "chunks-from-the-start": (EnvSpaces(ARM, CHUNK, 4), {"action": [{**DELTA, "cumulative": False}]}),
    "encoder": (EnvSpaces(CAMERA, JOINTS), {"observation": [STACK]}),
    "encoder-alone": (EnvSpaces(spaces.Box(0, 255, (67, 70, 1), np.uint8), JOINTS), {}),
    "clip": (EnvSpaces(JOINTS, FREE), {"action": [{"type": "clip", "low": -0.2, "high": [0.1, 0.5, 9]}]}),
    "channels-first": (EnvSpaces(picture(3, 12, 16), JOINTS), {"observation": [RESIZE, STACK]}),
    "grey": (EnvSpaces(picture(12, 16), JOINTS), {"observation": [STACK, RESIZE, PREVIOUS]}),
    "many-channels": (EnvSpaces(picture(12, 16, 6), JOINTS), {"observation": [STACK, STACK]}),
    "depth": (EnvSpaces(picture(12, 16, white=4095), JOINTS), {"observation": [RESIZE, STACK]}),
    "depth-channels-last": (EnvSpaces(picture(12, 16, 1, white=65535), JOINTS), {}),
    "pixels": (EnvSpaces(CAMERA, JOINTS), {"observation": [STACK, RESIZE, {"type": "flatten"}]}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_export_acts_as_its_checkpoint_in_episodes_that_overlap(tmp_path, case):
    env, options = CASES[case]
    policy, _ = exported(tmp_path, env, **options)
    originals = [load_policy(tmp_path) for _ in range(3)]
    inputs, outputs = Layout(env.observation, "observation"), Layout(env.action, "action")
    random, seen = np.random.default_rng(1), set()
    for starts in [[0, 1, 2], [], [], [1], [], [0], [], [], [0, 2], [2], []]:
        rows, rewards = [env.observation.sample() for _ in range(3)], random.normal(size=3)
        for slot in starts:
            originals[slot].reset()
        expected = outputs.stack(
            [act(row, reward) for act, row, reward in zip(originals, rows, rewards, strict=True)]
        )
        actions = policy.act(inputs.stack(rows), context(3, starts=starts, last_reward=rewards))
        for got, wanted in zip(outputs.flatten(actions), outputs.flatten(expected), strict=True):
            assert got.dtype == wanted.dtype
            # Rounding may tip a resized pixel by one level.
            np.testing.assert_allclose(got, wanted, atol=1e-2 if case == "pixels" else 2e-5)
        seen.add(repr(expected))
    assert len(seen) > 3


def test_the_file_asks_only_for_what_the_actor_reads(tmp_path):
    env = EnvSpaces(spaces.Dict(policy=JOINTS, critic=ARM), JOINTS)
    _, summary = exported(tmp_path, env, observation=[STACK])
    assert summary.inputs == [
        "obs/policy: float32(N, 3)",
        "frames_in: float32(N, 2, 3)",
        "started_in: float32(N)",
    ]
    assert summary.outputs == [
        "actions: float32(N, 3)",
        "started_out: float32(N)",
        "frames_out: float32(N, 2, 3)",
    ]


def test_a_leaf_of_another_name_does_not_stand_in_for_a_missing_one(tmp_path):
    exported(tmp_path, EnvSpaces(spaces.Dict(joints=JOINTS), JOINTS))
    with pytest.raises(UsageError, match="what feeds 'obs/joints'"):
        make_adapter(OnnxSpec(type="onnx", path="policy.onnx"), spaces.Dict(speeds=JOINTS), JOINTS, tmp_path)


@pytest.mark.parametrize("first", [[], [{"type": "normalize"}]])
def test_a_nan_observation_gives_no_plausible_action(tmp_path, first):
    policy, _ = exported(tmp_path, EnvSpaces(JOINTS, JOINTS), observation=first, activation="relu")
    actions = policy.act(np.float32([[np.nan, 0, 6], [1, 0, 6]]), context(2))
    assert np.isnan(actions).tolist() == [[True] * 3, [False] * 3]


def test_a_missing_reward_is_not_played_as_zero(tmp_path):
    policy, _ = exported(tmp_path, EnvSpaces(JOINTS, JOINTS), observation=[PREVIOUS])
    policy.act(JOINTS.low[None], context(1, starts=[0]))
    with pytest.raises(UsageError, match="late or missing"):
        policy.act(JOINTS.low[None], context(1))


def test_an_export_refuses_a_robot_whose_joints_come_in_another_order(tmp_path):
    policy, _ = exported(tmp_path, EnvSpaces(JOINTS, JOINTS))
    policy.require_made_for({"joint_names": ["a", "b", "c"], "control_hz": 30})
    with pytest.raises(UsageError, match=r"joint_names\n  policy: \['a', 'b', 'c'\]\n  env: +\['b'"):
        policy.require_made_for({"joint_names": ["b", "a", "c"]})


@pytest.mark.parametrize(
    ("made_for", "given"),
    [(JOINTS, spaces.Box(-180, 180, (3,))), (spaces.Discrete(3), spaces.Discrete(5))],
    ids=["other units", "more choices"],
)
def test_an_export_refuses_the_actions_that_its_checkpoint_refuses(tmp_path, made_for, given):
    exported(tmp_path, EnvSpaces(JOINTS, made_for))
    with pytest.raises(UsageError, match=r"(?s)action.*policy: .*env: "):
        make_adapter(OnnxSpec(type="onnx", path="policy.onnx"), JOINTS, given, tmp_path)


def test_an_untrained_checkpoint_is_refused(tmp_path):
    with pytest.raises(UsageError, match="before any training"):
        exported(tmp_path, EnvSpaces(JOINTS, JOINTS), trained=False)


class Doubling(Connector):
    def __call__(self, data, context):
        return 2 * data


def test_a_custom_connector_is_refused_by_name(tmp_path):
    with pytest.raises(UsageError, match="test_export:Doubling"):
        exported(
            tmp_path,
            EnvSpaces(JOINTS, JOINTS),
            action=[{"target": "tests.policies.export.test_export:Doubling"}],
        )
    assert not (tmp_path / "policy.onnx").exists()


def test_a_model_that_acts_otherwise_is_not_written(tmp_path, monkeypatch):
    checkpoint = save(tmp_path, EnvSpaces(JOINTS, JOINTS))
    monkeypatch.setattr(Normalize, "__call__", lambda self, data, context: data)  # but the model still scales
    with pytest.raises(RollwrightError, match="nothing was written"):
        export_policy(checkpoint, tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()


def test_continuous_actions_must_agree_in_every_env_of_the_trial(tmp_path, monkeypatch):
    act = OnnxPolicy.act_on_host
    monkeypatch.setattr(OnnxPolicy, "act_on_host", lambda *given: act(*given) + np.eye(16, 1, dtype="f"))
    with pytest.raises(RollwrightError, match="nothing was written"):
        exported(tmp_path, EnvSpaces(JOINTS, JOINTS))


def test_only_an_earlier_export_is_replaced(tmp_path):
    checkpoint = save(tmp_path, EnvSpaces(JOINTS, JOINTS))
    for _ in range(2):
        export_policy(checkpoint, tmp_path / "ours.onnx")
    (tmp_path / "theirs.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    for path, message in [(tmp_path / "theirs.onnx", "exists"), (checkpoint, r"ends in \.onnx")]:
        before = path.read_bytes()
        with pytest.raises(UsageError, match=message):
            export_policy(checkpoint, path)
        assert path.read_bytes() == before


def test_the_command_needs_no_torch(tmp_path):
    save(tmp_path, EnvSpaces(JOINTS, JOINTS))
    script = "import sys; sys.modules['torch'] = None; from rollwright.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "export", "."], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "obs: float32(N, 3)" in done.stdout
    assert (tmp_path / "policy.onnx").is_file()


@pytest.mark.slow
def test_a_trained_policy_earns_the_same_after_export(tmp_path):
    shared = {"env": REACH, "evaluate": {"episodes": 12}}
    connectors = {"observation": [PREVIOUS, STACK], "action": [SMOOTH]}
    train = {"steps": 1536, "rollout_steps": 128}
    trained = run(tmp_path, {"ppo": {**shared, "connectors": connectors, "train": train}})["ppo"]
    (tmp_path / "again").mkdir()
    done = rollwright("export", "out/runs/ppo/seed-0/checkpoint", "--out", "again/ppo.onnx", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    played = run(tmp_path / "again", {"onnx": {**shared, "policy": {"type": "onnx", "path": "ppo.onnx"}}})[
        "onnx"
    ]
    assert_same_episodes(played, [(episode["reward"], episode["length"]) for episode in trained])
