"""The process that steps a share of a run's envs."""

from __future__ import annotations

import contextlib
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rollwright.data.space_json import space_to_json
from rollwright.data.trees import Tree
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.single import View
from rollwright.envs.interface import Step
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.checksum import add_to_checksum, outcome
from rollwright.envs.subprocess.infos import InfoWriter
from rollwright.envs.subprocess.link import Link, serve_parent
from rollwright.envs.subprocess.memory import DONE, HAS_COLUMNS, HAS_INFOS, REST, STEP, SharedArrays
from rollwright.envs.subprocess.waiting import Waiter
from rollwright.errors import UsageError

Reply = int | dict[str, Any]


class Share:
    """Answers the run's requests, each of which names a method. Their arguments have rows for all slots."""

    def __init__(self, env: LocalEnvs, shared: SharedArrays, rows: slice, room: memoryview) -> None:
        self._env, self._shared, self._rows, self._room = env, shared, rows, room
        self.observations = [leaf[rows] for leaf in shared.observations]
        self.writer = InfoWriter()
        self.last_step: Step
        self._actions, self._rewards = [leaf[rows] for leaf in shared.actions], shared.rewards[rows]
        self._one_tick = np.ones(env.num_envs, np.int64).tobytes()

    def describe(self) -> Reply:
        env = self._env
        spaces = [space_to_json(env.observation_space), space_to_json(env.action_space)]
        return {
            "spaces": spaces,
            "signature": env.signature,
            "fps": env.fps,
            "curriculum": bool(env.curricula),
        }

    def traits(self, view: View) -> Reply:
        return {"traits": self._env.traits(view)}

    def reset(self, slots: np.ndarray | None = None, seeds: list[int | None] | None = None) -> Reply:
        if (own := (self._shared.slots if slots is None else slots)[self._rows]).any():
            self._publish(self._env.reset(own, seeds and seeds[self._rows]))
        return DONE

    def step(self, actions: list[np.ndarray] | None = None) -> Reply:
        shared, rows = self._shared, self._rows
        leaves = self._actions if actions is None else [leaf[rows] for leaf in actions]
        layout = shared.action_layout
        self._env.send(leaves[0] if layout.is_leaf else layout.unflatten(leaves))  # each env gets a copy
        self.last_step = step = self._env.receive()
        self._publish(step.observation)
        self._rewards[...], bits = step.reward, DONE
        if step.ended is not None or step.missing is not None or step.ticks.tobytes() != self._one_tick:
            shared.terminated[rows], shared.truncated[rows] = step.terminated, step.truncated
            shared.ticks[rows], shared.missing[rows] = (
                step.ticks,
                False if step.missing is None else step.missing,
            )
            bits |= HAS_COLUMNS
        if not any(step.infos):
            return bits
        if len(infos := self.writer.encode(step.infos)) > len(self._room):
            return {"bits": bits | HAS_INFOS, "infos": np.frombuffer(infos, np.uint8)}
        self._room[: len(infos)] = infos
        return bits | HAS_INFOS

    def tell(self, name: str, arguments: list[Any]) -> Reply:
        """Call one of the env's methods that return nothing."""
        getattr(self._env, name)(*arguments)
        return DONE

    def render(self, slot: int) -> Reply:
        return {"frame": self._env.render(slot - self._rows.start)}

    def _publish(self, observation: Tree) -> None:
        layout = self._shared.observation_layout
        leaves = (observation,) if layout.is_leaf else layout.flatten(observation)
        for shared, leaf in zip(self.observations, leaves):  # noqa: B905
            shared[...] = leaf


class Rehearsal:
    """Repeats requests that the run's own envs have had, and says how that went."""

    def __init__(self, share: Share, generators: object, is_called_off: Callable[[], bool]) -> None:
        self._share, self._generators, self._is_called_off = share, generators, is_called_off
        self._checksum = 0

    def repeat(self, requests: list[dict[str, Any]]) -> Reply:
        share, durations_s = self._share, []
        for request in requests:
            if self._is_called_off():
                break
            method, began = request.pop("method"), time.perf_counter()
            getattr(share, method)(**request)
            if method == "step":
                durations_s.append(time.perf_counter() - began)
                self._checksum = add_to_checksum(
                    self._checksum, [*share.observations, *outcome(share.last_step)]
                )
            elif method == "reset":
                self._checksum = add_to_checksum(self._checksum, share.observations)
        altered, share.writer = share.writer.altered, InfoWriter()  # nobody has read its forms
        return {
            "checksum": self._checksum,
            "durations_s": durations_s,
            "altered": altered,
            "uses_global_generators": _global_generators() != self._generators,
        }


def _global_generators() -> object:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _serve(link: Link, memory: int) -> None:
    start = link.receive()
    sys.path[:] = start["path"]
    spec, edges, number = EnvSpec.model_validate(start["spec"]), start["edges"], start["number"]
    random.seed(seed := start["kwarg_seed"])  # for users' code that draws from the global generators
    np.random.seed(np.random.SeedSequence(seed).generate_state(1))
    generators = _global_generators()
    with contextlib.closing(make_envs(spec, seed, seed)) as env:
        if type(env) is not LocalEnvs or env.num_envs != spec.num_envs:
            raise UsageError("env.workers needs a target that makes one Gymnasium env")
        if env.hardware:
            raise UsageError("a real machine can't be stepped in a worker, which may be killed as it moves")
        shared = SharedArrays(memory, env.observation_space, env.action_space, edges, spec.chunk)
        share = Share(env, shared, slice(*edges[number : number + 2]), shared.infos[number])
        waiter = Waiter(link.socket, start["spins"])
        rehearsal = Rehearsal(share, generators, waiter.ready)
        reply = share.describe()
        while request := _exchange(link, waiter, reply):
            if isinstance(request, int):
                reply = share.step() if request == STEP else share.reset()
            else:
                method = request.pop("method")
                reply = getattr(rehearsal if method == "repeat" else share, method)(**request)


def _exchange(link: Link, waiter: Waiter, reply: Reply) -> Reply | None:
    """Give the reply, and take the next request. None once the run has hung up, which means close."""
    try:
        if isinstance(reply, int):
            link.signal(reply)
        else:
            link.send(reply)
        waiter.wait()
        while (request := link.take()) == REST:
            waiter.block()
        return request
    except (EOFError, ConnectionError):
        return None


if __name__ == "__main__":
    serve_parent(lambda link: _serve(link, int(sys.argv[2])))
