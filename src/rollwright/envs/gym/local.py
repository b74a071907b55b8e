"""Gymnasium envs stepped one after another in this process."""

from __future__ import annotations

import array
import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import zip_longest
from typing import Any

import gymnasium
import numpy as np

from rollwright.data.arrays import read_only
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.gym import single
from rollwright.envs.gym.chunks import Chunked
from rollwright.envs.gym.curriculum import curricula
from rollwright.envs.gym.hand import Hand
from rollwright.envs.interface import BatchedEnv, Step, missing_rewards
from rollwright.envs.spec import TeleopSpec
from rollwright.envs.teleop import make_teleop
from rollwright.errors import UsageError, blamed_on
from rollwright.timing import Timer


class LocalEnvs(BatchedEnv):
    """`num_envs` envs from `make`. With `chunk`, each action is that many ticks."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        num_envs: int,
        chunk: int | None = None,
        teleop: TeleopSpec | None = None,
    ) -> None:
        self._bare: list[Any] = []
        with ExitStack() as opened:
            seen = set()
            for _ in range(num_envs):
                env = make()
                if id(single.innermost(env)) in seen:
                    raise UsageError(
                        "the env's target gave the same object twice; each call must make a new env"
                    )
                seen.add(id(single.innermost(env)))
                opened.callback(getattr(env, "close", lambda: None))
                self._bare.append(env)
            single.require_equal_spaces(self._bare)
            first = self._bare[0]
            self.hardware |= any(map(single.is_hardware, self._bare))
            self.alike = None if single.look_alike(self._bare) else False
            self.signature = single.read_signature(first)
            self.fps = self.signature.get("control_hz") or getattr(first, "metadata", {}).get("render_fps")
            self.curricula = curricula(self._bare)
            self._hands = _make_hands(teleop, self._bare, opened) if teleop else []
            self._chunked: list[Chunked] = []
            if chunk is not None or teleop or single.reports_rows(first):
                self._chunked = [
                    Chunked(env, chunk, hand) for env, hand in zip_longest(self._bare, self._hands)
                ]
            self._envs: list[Any] = self._chunked or self._bare
            self.observation_space, self.action_space = first.observation_space, self._envs[0].action_space
            self._observations = Layout(self.observation_space, "observation")
            self._actions = Layout(self.action_space, "action")
            self._opened = opened.pop_all()
        self.num_envs = num_envs
        self.tasks = [None] * num_envs
        self._has_chunks = chunk is not None
        self._rows: list[Tree] = [None] * num_envs  # each slot's latest observation
        self._idle = set(range(num_envs))
        self._sent: list[Tree] = []
        self._stepped = False
        self._sim_step: AbstractContextManager[object] = Timer("sim_step")
        self._none_ended = read_only(np.zeros(num_envs, bool))
        self._one_tick = read_only(np.ones(num_envs, np.int64))

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        rows = self._rows
        for slot in slots.nonzero()[0].tolist():
            rows[slot] = single.checked_reset(self._envs[slot], None if seeds is None else seeds[slot])[0]
            self._idle.discard(slot)
        for slot in self._idle:
            if rows[slot] is None:  # never started: any real observation will do for an idle row
                rows[slot] = next(row for row in rows if row is not None)
        return self._observations.stack(rows)

    def send(self, actions: Tree) -> None:
        self._sent = self._actions.split(actions)

    def receive(self) -> Step:
        idle = self._idle
        results: list[Any]
        with self._sim_step:
            if idle:
                results = [
                    (self._rows[slot], 0.0, False, False, {}) if slot in idle else env.step(action)
                    for slot, (env, action) in enumerate(zip(self._envs, self._sent, strict=True))
                ]
            else:
                results = [env.step(action) for env, action in zip(self._envs, self._sent)]  # noqa: B905
        if not self._stepped:
            results, self._stepped = list(map(single.checked_step, results)), True
        rows, rewards, terminated, truncated, infos = zip(*results)  # noqa: B905
        self._rows = list(rows)
        never, ticks = self._none_ended, self._one_tick
        if self._has_chunks or idle:
            counts = [env.ticks_run for env in self._chunked] or [1] * self.num_envs
            ticks = np.array([0 if slot in idle else count for slot, count in enumerate(counts)])
        step = Step(self._observations.stack(rows), _floats(rewards), never, never, ticks, infos, None)
        if any(terminated) or any(truncated):
            step.terminated = np.fromiter(map(bool, terminated), bool, len(rows))
            step.truncated = np.fromiter(map(bool, truncated), bool, len(rows))
            step.ended = step.terminated | step.truncated
            for slot in step.ended.nonzero()[0].tolist():
                single.checked_step(results[slot])  # an ending often has a `return` of its own
                idle.add(slot)
        try:
            step.missing = missing_rewards(infos)
        except (AttributeError, ValueError):
            list(map(single.checked_step, results))  # names an info that is no dict
            raise
        return step

    def close(self) -> None:
        self._opened.close()

    def traits(self, view: single.View) -> list[str]:
        """For each env a digest, which is the same for envs of one kind."""
        return [hashlib.sha256(single.traits(env, view).encode()).hexdigest() for env in self._bare]

    def keep_first(self, count: int) -> None:
        """Go on as the first slots of a larger batch, which times the steps. `close` still closes all."""
        self.num_envs, self._sim_step = count, nullcontext()
        self._bare, self._chunked, self._envs = self._bare[:count], self._chunked[:count], self._envs[:count]
        self._rows, self._idle = self._rows[:count], {slot for slot in self._idle if slot < count}
        self._none_ended, self._one_tick = self._none_ended[:count], self._one_tick[:count]
        self.curricula = curricula(self._bare)

    def request_frames(self, camera: str, interval: int) -> None:
        if self._has_chunks:
            for env in self._chunked:
                env.frame_intervals[camera] = interval

    def request_ticks(self) -> None:
        if not self._chunked and single.limits_actions(self._bare[0]):  # only now, since it slows each step
            self._envs = self._chunked = [Chunked(env, None) for env in self._bare]
        for env in self._chunked:
            env.tells_ticks = True

    def request_info(self, keys: Sequence[str]) -> None:
        for env in self._chunked:
            env.info_keys = keys

    def set_training_steps(self, steps: int) -> None:
        for tell in self.curricula:
            tell(steps)

    def hand_over(self) -> None:
        if not self._hands:
            super().hand_over()
        for hand in self._hands:
            hand.alone = True

    def use_teleop(self, used: bool) -> None:
        for hand in self._hands:
            hand.used = used

    def render(self, slot: int) -> np.ndarray:
        frame = self._bare[slot].render()
        if not isinstance(frame, np.ndarray):
            raise UsageError("the env's render() gave no picture; set `env.kwargs.render_mode: rgb_array`")
        return frame


def _make_hands(spec: TeleopSpec, envs: Sequence[Any], opened: ExitStack) -> list[Hand]:
    hands: dict[int, Hand] = {}
    with blamed_on("env", "teleop"):
        for env in envs:
            teleop = make_teleop(spec.target, spec.kwargs, env=env)
            if id(teleop) in hands:
                raise UsageError("the teleop's target gave the same object twice; each env needs its own")
            opened.callback(getattr(teleop, "close", lambda: None))
            hands[id(teleop)] = Hand(teleop, env.action_space)
    return list(hands.values())


def _floats(rewards: Sequence[Any]) -> np.ndarray:
    try:
        return np.frombuffer(array.array("d", rewards))  # numpy itself would read text, and take None for NaN
    except (TypeError, ValueError, RuntimeError):  # perhaps arrays of one number
        return np.array(list(map(single.one_number, rewards)))
