"""PPO end to end on a tensor task, against rsl_rl with the same settings, both in float32.

With CUDA: 4,096 envs, where the target applies. Without: a small size on CPU tensors, which shows only that
the comparison runs, and the returns.
"""

from __future__ import annotations

import contextlib
import io
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.rounds import interleave, report
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.policies.saved import Checkpoint
from rollwright.results.folder import RunFolder

JOINTS, EPISODE_STEPS, HIDDEN = 12, 48, [512, 256, 128]
ROLLOUT_STEPS, EPOCHS, MINIBATCHES, LEARNING_RATE, ENTROPY, GAMMA = 24, 5, 4, 1e-3, 0.005, 0.95


@dataclass(frozen=True)
class Size:
    device: str
    envs: int
    rollouts: int
    rounds: int


class Joints:
    """Twelve damped joints, to be pushed to their goals. It has Isaac Lab's interface, and never waits."""

    single_observation_space = spaces.Dict(policy=spaces.Box(-np.inf, np.inf, (4 * JOINTS,)))
    single_action_space = spaces.Box(-np.inf, np.inf, (JOINTS,))

    def __init__(self, num_envs: int, device: str) -> None:
        self.num_envs, self.device = num_envs, device
        self.reset()

    def reset(self, *, seed: int | None = None) -> tuple[dict, dict]:
        if seed is not None:
            torch.manual_seed(seed)
        self.state = self._fresh()
        self.ticks = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        return {"policy": self.state}, {}

    def step(self, action: torch.Tensor) -> tuple:
        position, speed, goal, _ = self.state.split(JOINTS, 1)
        push = action.clamp(-1, 1)
        speed = 0.5 * speed + 0.5 * push
        position = position + 0.2 * speed
        reward = 0.1 * (1 - (position - goal).abs().mean(1))
        self.ticks += 1
        timed_out = self.ticks >= EPISODE_STEPS
        self.ticks.masked_fill_(timed_out, 0)
        self.state = torch.where(
            timed_out[:, None], self._fresh(), torch.cat([position, speed, goal, push], 1)
        )
        return {"policy": self.state}, reward, torch.zeros_like(timed_out), timed_out, {}

    def _fresh(self) -> torch.Tensor:
        state = torch.zeros(self.num_envs, 4 * JOINTS, device=self.device)
        state[:, 2 * JOINTS : 3 * JOINTS].uniform_(-1, 1)
        return state


class RslJoints(VecEnv):
    def __init__(self, size: Size) -> None:
        self.task, self.cfg = Joints(size.envs, size.device), {}
        self.num_envs, self.num_actions, self.device = size.envs, JOINTS, size.device
        self.max_episode_length, self.episode_length_buf = EPISODE_STEPS, self.task.ticks

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self.task.state}, batch_size=[self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple:
        _, reward, terminated, timed_out, _ = self.task.step(actions)
        return self.get_observations(), reward, (terminated | timed_out).long(), {"time_outs": timed_out}


def mean_return(actor: Callable[[torch.Tensor], torch.Tensor], size: Size) -> float:
    """Of the deterministic policy, on the same episodes for both libraries."""
    task, total = Joints(1024, size.device), 0.0
    task.reset(seed=10_000)
    with torch.no_grad():
        for _ in range(EPISODE_STEPS):
            total += task.step(actor(task.state))[1].mean()
    return float(total)


def ours(size: Size, seed: int, cuda_graph: bool) -> tuple[float, float]:
    """Seconds from the first step to the last update, with stats, and the return."""
    rows = size.envs * ROLLOUT_STEPS
    spec = {
        "env": {"target": "benchmarks.gpu:Joints", "kwargs": {"num_envs": size.envs, "device": size.device}},
        "policy": {"hidden": HIDDEN, "activation": "elu"},
        "train": {
            "steps": rows * size.rollouts,
            "rollout_steps": ROLLOUT_STEPS,
            "batch_size": rows // MINIBATCHES,
            "epochs": EPOCHS,
            "learning_rate": LEARNING_RATE,
            "gamma": GAMMA,
            "entropy_coef": ENTROPY,
            "value_coef": 1.0,
            "max_grad_norm": 1.0,
            "cuda_graph": cuda_graph,
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        job, tally = RunConfig(experiment="bench", name="ppo", seed=seed, spec=spec, source_dir="."), Tally()
        folder = RunFolder(scratch)
        perform(job, folder, tally, lambda _: None, resume=False)
        actor = Checkpoint.read(folder.path).module(
            "actor", Joints.single_observation_space["policy"], JOINTS
        )
    return tally.train_duration_s, mean_return(actor.to(size.device), size)


def rsl_rl(size: Size, seed: int) -> tuple[float, float]:
    """The same for rsl_rl, which is spared its logging and its checkpoints."""
    model = {"class_name": "MLPModel", "hidden_dims": HIDDEN, "activation": "elu"}
    settings = {
        "num_steps_per_env": ROLLOUT_STEPS,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": EPOCHS,
            "num_mini_batches": MINIBATCHES,
            "learning_rate": LEARNING_RATE,
            "schedule": "fixed",
            "gamma": GAMMA,
            "entropy_coef": ENTROPY,
            "value_loss_coef": 1.0,
            "max_grad_norm": 1.0,
            "use_clipped_value_loss": False,
            "normalize_advantage_per_mini_batch": True,
        },
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution", "std_type": "log"}},
        "critic": dict(model),
    }
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(RslJoints(size), settings, device=size.device)
        start = time.perf_counter()
        runner.learn(size.rollouts)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    policy = runner.get_inference_policy()
    return seconds, mean_return(lambda x: policy(TensorDict({"policy": x}, batch_size=[len(x)])), size)


def main() -> None:
    on_gpu = torch.cuda.is_available()
    size = Size("cuda:0", 4096, 50, 3) if on_gpu else Size("cpu", 48, 20, 2)
    trainers = {"rsl_rl": rsl_rl, "eager": partial(ours, cuda_graph=False)}
    if on_gpu:
        trainers["CUDA graphs"] = partial(ours, cuda_graph=True)
    returns: defaultdict[str, list[float]] = defaultdict(list)

    def train(name: str) -> float:
        seconds, earned = trainers[name](size, len(returns[name]))  # each round has a seed of its own
        returns[name].append(earned)
        return seconds

    costs = interleave({name: partial(train, name) for name in trainers}, size.rounds)
    place = torch.cuda.get_device_name() if on_gpu else "CPU tensors (the GPU target is not measured)"
    still = mean_return(lambda x: 0 * x[:, :JOINTS], size)
    print(f"{size.envs} envs on {place}; standing still earns {still:.2f}")
    for name in list(trainers)[1:]:
        report(
            f"PPO speed, {name}, against rsl_rl",
            costs["rsl_rl"],
            costs[name],
            at_least=2 if name == "CUDA graphs" else None,
        )
        report(
            f"return, {name}, against rsl_rl",
            returns[name],
            returns["rsl_rl"],
            at_least=1 if on_gpu else None,
        )
    print(
        "mean returns:",
        ", ".join(f"{name} {statistics.mean(earned):.2f}" for name, earned in returns.items()),
    )


if __name__ == "__main__":
    main()
