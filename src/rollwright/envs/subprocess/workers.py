"""Envs stepped in worker processes, for slow envs and cameras."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.data.arrays import read_only
from rollwright.data.trees import Array, Tree
from rollwright.envs.gym.single import View
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.infos import InfoReader
from rollwright.envs.subprocess.memory import HAS_COLUMNS, HAS_INFOS, RESET, REST, STEP
from rollwright.envs.subprocess.placement import Placement
from rollwright.envs.subprocess.pool import Pool, Worker
from rollwright.envs.subprocess.waiting import shorten_torch_spins
from rollwright.timing import Timer


class PooledEnvs(BatchedEnv):
    """The envs of a connected pool, which step between send and receive.

    `own` holds the first slots, and is stepped here meanwhile. With it, every slot has had an episode.
    """

    def __init__(self, pool: Pool, own: BatchedEnv | None = None) -> None:
        self._pool, self._own, self._shared = pool, own, pool.shared
        self.num_envs = count = pool.workers[-1].rows.stop
        self.tasks = [None] * count
        self.observation_space, self.action_space = pool.spaces
        self.signature, self.fps = pool.signature, pool.fps
        self._placement = Placement([worker.pid for worker in pool.workers]) if own else None
        self._readers = [InfoReader() for _ in pool.workers]
        self._own_rows = slice(split := pool.workers[0].rows.start)
        self._observations, self._rewards = self._shared.observations, self._shared.rewards
        self._started = pool.workers if own else []
        self._never_started: np.ndarray | None = None if own else np.ones(count, bool)
        self._stand_in: list[np.ndarray] = []
        self._none_ended, self._one_tick = (
            read_only(np.zeros(count, bool)),
            read_only(np.ones(count, np.int64)),
        )
        self._own_tick = self._one_tick[:split].tobytes()
        self._sim_step = Timer("sim_step")

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        self._shared.slots[...] = slots
        asked = [worker for worker in self._pool.workers if slots[worker.rows].any()]
        for worker in asked:
            if seeds is None:
                worker.signal(RESET)
            else:
                worker.ask(method="reset", seeds=list(seeds))
        own = self._own and self._own.reset(slots[self._own_rows], seeds and seeds[self._own_rows])
        for worker in asked:
            worker.answer()
        if self._never_started is not None:
            self._note_started(self._never_started, slots)
        return self._observation(own)

    def send(self, actions: Tree) -> None:
        layout, fits = self._shared.action_layout, True
        leaves = [actions] if layout.is_leaf else layout.flatten(actions)
        for shared, leaf in zip(self._shared.actions, leaves):  # noqa: B905
            shared[...] = leaf
            fits = fits and leaf.dtype == shared.dtype
        if self._placement:
            self._placement.update()
        for worker in self._started:
            if fits:
                worker.signal(STEP)
            else:  # an env in this process would get them uncast, too
                worker.ask(method="step", actions=leaves)
        if self._own:
            own = [leaf[self._own_rows] for leaf in leaves]
            self._own.send(own[0] if layout.is_leaf else layout.unflatten(own))

    def receive(self) -> Step:
        with self._sim_step:
            own = self._own.receive() if self._own else None
            replies = [(worker, worker.answer()) for worker in self._started]
        infos: list[Mapping[str, Any]] = [{}] * self.num_envs
        unusual = []
        for worker, reply in replies:
            bits, data = self._unpacked(worker, reply)
            if bits & HAS_INFOS:
                infos[worker.rows] = self._readers[worker.number].decode(
                    data, worker.rows.stop - worker.rows.start
                )
            if bits & HAS_COLUMNS:
                unusual.append(worker.rows)
        if own:
            infos[self._own_rows], self._rewards[self._own_rows] = own.infos, own.reward
        observation, never = self._observation(own.observation if own else None), self._none_ended
        step = Step(observation, self._rewards.copy(), never, never, self._one_tick, infos, None)
        if unusual or self._never_started is not None or (own and self._is_unusual(own)):
            self._fill_columns(step, unusual, own)
        return step

    def close(self) -> None:
        self._pool.close()

    def request_frames(self, camera: str, interval: int) -> None:
        self._tell("request_frames", camera, interval)

    def request_ticks(self) -> None:
        self._tell("request_ticks")

    def request_info(self, keys: Sequence[str]) -> None:
        self._tell("request_info", list(keys))

    def set_training_steps(self, steps: int) -> None:
        if self._pool.has_curriculum:
            self._tell("set_training_steps", steps)

    def hand_over(self) -> None:
        self._tell("hand_over")

    def use_teleop(self, used: bool) -> None:
        self._tell("use_teleop", used)

    def set_learning(self, learning: bool) -> None:
        for worker in self._started if learning else ():  # the update looks for a core with nothing to do
            worker.signal(REST)

    def render(self, slot: int) -> np.ndarray:
        if self._own and slot < self._own_rows.stop:
            return self._own.render(slot)
        worker = next(worker for worker in self._pool.workers if slot < worker.rows.stop)
        worker.ask(method="render", slot=slot)
        return worker.answer()["frame"]

    def _tell(self, name: str, *arguments: Any) -> None:
        self._pool.ask_all(method="tell", name=name, arguments=arguments)
        self._pool.answers()
        if self._own:
            getattr(self._own, name)(*arguments)

    def _unpacked(self, worker: Worker, reply: Any) -> tuple[int, memoryview]:
        if type(reply) is int:
            return reply, self._shared.infos[worker.number]
        return reply["bits"], reply["infos"].data

    def _note_started(self, never: np.ndarray, slots: np.ndarray) -> None:
        """As in one process, a slot that has had no episode shows the first real observation."""
        self._stand_in = self._stand_in or [leaf[slots.argmax()].copy() for leaf in self._observations]
        never &= ~slots
        self._started = [worker for worker in self._pool.workers if not never[worker.rows].all()]
        self._never_started = never if never.any() else None

    def _observation(self, own: Tree) -> Tree:
        layout = self._shared.observation_layout
        if own is not None:
            for shared, leaf in zip(self._observations, (own,) if layout.is_leaf else layout.flatten(own)):  # noqa: B905
                shared[self._own_rows] = leaf
        leaves = [leaf.copy() for leaf in self._observations]
        if self._never_started is not None:
            for leaf, row in zip(leaves, self._stand_in, strict=True):
                leaf[self._never_started] = row
        return leaves[0] if layout.is_leaf else layout.unflatten(leaves)

    def _is_unusual(self, own: Step) -> bool:
        return own.ended is not None or own.missing is not None or own.ticks.tobytes() != self._own_tick

    def _fill_columns(self, step: Step, unusual: list[slice], own: Step | None) -> None:
        shared = self._shared
        terminated, truncated, missing = np.zeros((3, self.num_envs), bool)
        ticks = self._one_tick.copy()
        for rows in unusual:
            terminated[rows], truncated[rows] = shared.terminated[rows], shared.truncated[rows]
            ticks[rows], missing[rows] = shared.ticks[rows], shared.missing[rows]
        if own:
            rows = self._own_rows
            terminated[rows], truncated[rows] = own.terminated, own.truncated
            ticks[rows], missing[rows] = own.ticks, False if own.missing is None else own.missing
        if self._never_started is not None:
            ticks[self._never_started] = 0
        ended = terminated | truncated
        step.terminated, step.truncated, step.ticks = terminated, truncated, ticks
        step.ended, step.missing = (flags if np.count_nonzero(flags) else None for flags in (ended, missing))


class WorkerEnvs(PooledEnvs):
    """`spec.num_envs` envs, shared out among `spec.workers` processes. None is made in this one."""

    def __init__(self, spec: EnvSpec, kwarg_seed: int = 0, cores: int = 1) -> None:
        shorten_torch_spins()
        count = spec.fixed_workers
        pool = Pool(spec, [spec.num_envs * n // count for n in range(count + 1)], kwarg_seed, cores)
        try:
            pool.connect()
            self.alike = None if _all_same(pool, "values") or _all_same(pool, "public") else False
        except BaseException:
            pool.close()
            raise
        super().__init__(pool)


def _all_same(pool: Pool, view: View) -> bool:
    """As `look_alike` judges envs in one process."""
    pool.ask_all(method="traits", view=view)
    return len({trait for reply in pool.answers() for trait in reply["traits"]}) == 1
