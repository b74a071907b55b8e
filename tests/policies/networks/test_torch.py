"""Cameras in the built-in network, and users' own networks."""

import json
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from torch import nn

from rollwright import load_policy
from rollwright.connectors.connector import EnvSpaces, state_under
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.layout import Layout
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import open_env
from rollwright.experiment.run.policy import build_policy
from rollwright.policies.config import PolicyConfig
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.policies.playing import context
from tests.tasks import Echo, by_index, run

ACTIONS = spaces.Box(-np.inf, np.inf, (3,))
CARTPOLE = {"id": "CartPole-v1", "num_envs": 2}
TRAIN = {"steps": 64, "rollout_steps": 16, "batch_size": 16, "epochs": 1}


def camera(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def built_in(observation):
    return untrained(
        PolicyConfig.for_env(EnvSpaces(observation, ACTIONS), {}, MlpSpec(), ConnectorsSpec(), False), 0
    )


def act(agent, space, rows):
    inputs = agent.pipelines.observation(Layout(space, "observation").stack(rows), context(len(rows)))
    return agent.policy.act(inputs, context(len(rows)))


@pytest.mark.parametrize(
    "space",
    [
        camera(84, 84, 3),
        camera(5, 301, 1),
        spaces.Dict(wrist=camera(2, 17, 23, 4), top=camera(65, 67, 3), joints=spaces.Box(-1, 1, (2,))),
    ],
    ids=["square", "strip", "several"],
)
def test_numpy_sees_what_torch_sees_and_the_same_at_any_batch_size(space):
    space.seed(0)
    checkpoint, rows = built_in(space), [space.sample() for _ in range(5)]
    checkpoint.state.update(
        {k: v + np.float32(0.05) for k, v in checkpoint.state.items() if k.endswith("bias")}
    )
    together = act(checkpoint.agent(), space, rows)
    assert together.std(0).min() > 1e-4
    np.testing.assert_allclose(together, act(checkpoint.agent("cpu"), space, rows), atol=1e-6)
    np.testing.assert_array_equal(together, [act(checkpoint.agent(), space, [row])[0] for row in rows])


@pytest.mark.parametrize("side", [5, 9, 20, 63, 64, 67, 85])
def test_the_encoder_is_blind_to_no_corner(side):
    space = camera(side, side, 1)
    rows = np.full((5, side, side, 1), 100, np.uint8)
    rows[[1, 2, 3, 4], [0, 0, -1, -1], [0, -1, 0, -1]] = 255
    plain, *marked = act(built_in(space).agent(), space, list(rows))
    assert all((action != plain).any() for action in marked)


def test_a_float_picture_gets_a_warning(caplog):
    built_in(spaces.Dict(depth=spaces.Box(0, 1, (1, 32, 32))))
    assert "'depth', float32(1, 32, 32), looks like a picture but is flattened" in caplog.text


class Lean(nn.Module):
    """A network that knows nothing of Rollwright. Its dropout must be off, and it spoils its input."""

    def __init__(self, inputs=4, width=2):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.9), nn.Linear(inputs, width))

    def forward(self, x):
        return self.layers(x.mul_(2))


class Nested(nn.Module):
    def __init__(self, observation_space, outputs):
        super().__init__()
        self.frozen = nn.Linear(2, 8).requires_grad_(False)
        self.norm, self.unused, self.last = nn.BatchNorm1d(8), nn.Linear(1, 1), nn.LazyLinear(outputs)

    def forward(self, observations):
        point, choice = observations["goal"]
        assert (point.dtype, choice.dtype) == (torch.float32, torch.int64)
        return self.last(self.norm(self.frozen(point)))


class Linear(nn.Linear):
    def __init__(self, observation_space, outputs):
        super().__init__(observation_space.shape[0], outputs)


class Spoiling(Linear):
    def forward(self, x):
        return super().forward(x.mul_(2))


class Choosing(Lean):
    def forward(self, x):
        return super().forward(x).argmax(1)


def own(name, **more):
    return {"type": "torch", "target": f"{__name__}:{name}", **more}


@pytest.mark.parametrize("file", ["actor.pt", "actor.safetensors"])
def test_a_users_network_earns_here_what_it_earns_at_home(tmp_path, file):
    network = Lean().eval()
    network.layers[1].load_state_dict(
        {"weight": torch.tensor([[0.0] * 4, [0, 0, 1, 0.02]]), "bias": torch.zeros(2)}
    )
    (torch.save if file.endswith("pt") else safetensors.torch.save_file)(
        network.state_dict(), tmp_path / file
    )
    spec = {"env": CARTPOLE, "policy": own("Lean", weights=str(tmp_path / file)), "evaluate": {"episodes": 4}}
    episodes = by_index(run(tmp_path / "run", spec)[1])

    def at_home(seed):
        env, total, ended = gymnasium.make("CartPole-v1"), 0, [False]
        observation, _ = env.reset(seed=seed)
        while not any(ended):
            observation, reward, *ended, _ = env.step(int(network(torch.tensor(observation)).argmax()))
            total += reward
        return total

    returns = [episode["reward"] for episode in episodes]
    assert returns == [at_home(episode["seed"]) for episode in episodes] and min(returns) > 20


def test_a_users_network_trains_resumes_and_loads_with_its_frozen_parts_unchanged(tmp_path):
    train = {**TRAIN, "normalize_observations": True}
    spec = {"env": {"target": "tests.tasks:Echo", "num_envs": 2}, "policy": own("Nested"), "train": train}
    first = Checkpoint.read(run(tmp_path, spec)[1].path).state
    _, folder = run(
        tmp_path, {**spec, "train": {**train, "steps": 128}, "evaluate": {"episodes": 2}}, resume=True
    )
    second = Checkpoint.read(folder.path).state

    changed = {
        name
        for name, now in state_under("network.actor", second).items()
        if (now != first[f"network.actor.{name}"]).any()
    }
    assert changed == {"norm.weight", "norm.bias", "last.weight", "last.bias"}
    assert (first["optimizer.steps"], second["optimizer.steps"]) == (4, 8)
    assert Echo.action_space.contains(load_policy(folder.path)(Echo().reset(seed=0)[0]))


def test_a_network_that_changes_its_input_learns_from_what_it_saw(tmp_path):
    train = {**TRAIN, "learning_rate": 1e-12}
    _, folder = run(
        tmp_path, {"env": {"target": "tests.simulator:Aim"}, "policy": own("Spoiling"), "train": train}
    )
    assert read_scalars(folder.path)["Policy/KL"].values == pytest.approx([0], abs=1e-6)


def test_the_seed_decides_the_first_weights_and_only_a_file_counts_as_trained(tmp_path):
    def build(seed, **more):
        spec = {"env": CARTPOLE, "policy": own("Linear", **more), "train": TRAIN}
        job = RunConfig(experiment="test", name="run", seed=seed, spec=spec, source_dir=str(tmp_path))
        return build_policy(job, open_env(job))

    one, same, other = (build(seed).state["network.actor.weight"] for seed in (1, 1, 2))
    assert (one == same).all() and (one != other).all()
    torch.save({"weight": torch.ones(2, 4), "bias": torch.zeros(2)}, tmp_path / "actor.pt")
    loaded = build(1, weights="actor.pt")
    assert (loaded.state["network.actor.weight"] == 1).all()
    assert loaded.trained and not build(1).trained


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (own("Lean", kwargs={"inputs": 5}), r"policy: .*3x4 and 5x2.*\n  env: +3 rows of float32\(4,\)"),
        (own("Lean", kwargs={"width": 3}), r"policy: \(3, 3\)\n  env: +\(3, 2\)"),
        (own("Lean", kwargs={"depth": 3}), "the kwargs don't fit"),
        (own("Lean"), "must take the argument `outputs`"),
        (own("Choosing"), "one float tensor of means and logits, and gave torch.int64"),
        ({"type": "torch", "target": "tests.__main__:Net"}, "names a package's program"),
        (own("camera"), "not a subclass of torch.nn.Module"),
        (own("Linear", weights="absent.pt"), "there is no file"),
        (own("Linear", weights="module.pt"), "no plain state dict"),
        (own("Linear", weights="cut.pt"), "no plain state dict"),
        (own("Linear", weights="cut.safetensors"), "no plain state dict"),
        (own("Linear", weights="other.pt"), "(?s)the weights don't fit.*size mismatch"),
    ],
)
def test_a_network_that_doesnt_fit_is_refused_before_the_first_step(tmp_path, monkeypatch, policy, message):
    monkeypatch.chdir(tmp_path)
    torch.save(nn.Linear(4, 2), "module.pt")
    torch.save(nn.Linear(5, 2).state_dict(), "other.pt")
    for name in ("cut.pt", "cut.safetensors"):
        (tmp_path / name).write_bytes((tmp_path / "other.pt").read_bytes()[:200])
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "run", {"env": CARTPOLE, "policy": policy, "train": TRAIN})


def test_a_checkpoint_cant_name_a_function_to_call(tmp_path):
    stored = Checkpoint.read(
        run(tmp_path, {"env": CARTPOLE, "policy": own("Linear"), "train": TRAIN})[1].path
    )
    change = {"target": "os:makedirs", "kwargs": {"name": str(tmp_path / "made")}}
    config = stored.config.model_copy(update={"network": stored.config.network.model_copy(update=change)})
    replace(stored, config=config).write(tmp_path / "changed.safetensors")
    with pytest.raises(UsageError, match=r"not a subclass of torch\.nn\.Module"):
        load_policy(tmp_path / "changed.safetensors")
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_from_pixels_the_trained_policy_lies_above_the_untrained_and_plays_without_torch(tmp_path, request):
    example = request.config.rootpath / "examples/simulators/pixels.yaml"
    subprocess.run(
        [sys.executable, "-m", "rollwright", "run", example, "--out", tmp_path / "out"], check=True
    )
    before, after = (
        json.loads((tmp_path / f"out/runs/{name}/seed-0/result.json").read_text())["intervals"]["reward"]
        for name in ("untrained", "ppo")
    )
    assert after[0] > before[1] + 0.2

    script = (
        "import sys, numpy, rollwright; sys.modules['torch'] = None\n"
        "policy = rollwright.load_policy('out/runs/ppo/seed-0')\n"
        "assert policy(numpy.zeros((20, 20, 3), 'uint8')) in (-1, 0, 1)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
