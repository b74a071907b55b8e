"""The process that steps a share of a run's envs."""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any

import numpy as np

from rollwright.data.space_json import space_to_json
from rollwright.data.trees import Tree
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.link import Link, SharedArrays, pack_info, serve_parent
from rollwright.errors import UsageError


class Share:
    """Answers the run's requests, each of which names a method."""

    def __init__(self, env: BatchedEnv, memory: int, first: int, total: int) -> None:
        self._env, self._rows = env, slice(first, first + env.num_envs)
        self._shared = SharedArrays(memory, env.observation_space, env.action_space, total)

    def describe(self) -> dict[str, Any]:
        env = self._env
        spaces = [space_to_json(env.observation_space), space_to_json(env.action_space)]
        return {"spaces": spaces, "signature": env.signature, "fps": env.fps, "alike": env.alike}

    def reset(self, slots: list[bool], seeds: list[int | None] | None) -> dict[str, Any]:
        self._publish(self._env.reset(np.array(slots), seeds))
        return {}

    def step(self) -> dict[str, Any]:
        self._env.send(
            self._shared.action_layout.unflatten([leaf[self._rows].copy() for leaf in self._shared.actions])
        )
        step = self._env.receive()
        self._publish(step.observation)
        columns = [step.reward, step.terminated, step.truncated, step.ticks]
        infos = [pack_info(info, self._shared) for info in step.infos]
        return {"columns": [column.tolist() for column in columns], "infos": infos}

    def request_frames(self, camera: str, interval: int) -> dict[str, Any]:
        self._env.request_frames(camera, interval)
        return {}

    def request_ticks(self) -> dict[str, Any]:
        self._env.request_ticks()
        return {}

    def request_info(self, keys: list[str]) -> dict[str, Any]:
        self._env.request_info(keys)
        return {}

    def set_training_steps(self, steps: int) -> dict[str, Any]:
        self._env.set_training_steps(steps)
        return {}

    def hand_over(self) -> dict[str, Any]:
        self._env.hand_over()
        return {}

    def use_teleop(self, used: bool) -> dict[str, Any]:
        self._env.use_teleop(used)
        return {}

    def render(self, slot: int) -> dict[str, Any]:
        return {"frame": self._env.render(slot)}

    def _publish(self, observation: Tree) -> None:
        leaves = self._shared.observation_layout.flatten(observation)
        for shared, leaf in zip(self._shared.observations, leaves, strict=True):
            shared[self._rows] = leaf


def _serve(link: Link, memory: int) -> None:
    start = link.receive()
    sys.path[:] = start["path"]
    random.seed(start["seed"])  # for users' code that draws from the global generators
    np.random.seed(start["seed"])
    with contextlib.closing(
        make_envs(EnvSpec.model_validate(start["spec"]), None, start["kwarg_seed"])
    ) as env:
        if type(env) is not LocalEnvs or env.num_envs != start["spec"]["num_envs"]:
            raise UsageError("env.workers needs a target that makes one Gymnasium env")
        if env.hardware:
            raise UsageError("a real machine can't be stepped in a worker, which may be killed as it moves")
        share = Share(env, memory, start["first"], start["total"])
        reply = share.describe() | {"curriculum": bool(env.curricula)}
        while request := _exchange(link, reply):
            reply = getattr(share, request.pop("method"))(**request)


def _exchange(link: Link, reply: dict[str, Any]) -> dict[str, Any] | None:
    """Give the reply, and take the next request. None once the run has hung up, which means close."""
    try:
        link.send(reply)
        return link.receive()
    except (EOFError, ConnectionError):
        return None


if __name__ == "__main__":
    serve_parent(lambda link: _serve(link, int(sys.argv[2])))
