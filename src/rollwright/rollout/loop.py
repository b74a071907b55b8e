"""The one rollout loop. Training and evaluation drive it, on simulators and robots alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from rollwright.data.arrays import to_device
from rollwright.data.context import Context
from rollwright.data.finite import NumberError, finite_check, require_finite
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree, named_leaves
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import BatchedEnv, Step, intervened_slots
from rollwright.policies.agent import Agent
from rollwright.policies.correction import CorrectedPolicy
from rollwright.policies.scripted import OperatorPolicy
from rollwright.rollout.action_check import ActionCheck
from rollwright.rollout.episodes import EpisodeResult, EpisodeTracker
from rollwright.rollout.nan_check import NanCheck
from rollwright.rollout.observer import Observer, Transition
from rollwright.rollout.spec import DEFAULT_SCORING, Scoring
from rollwright.rollout.success import SuccessRule
from rollwright.rollout.takeover import after_hand, count_human_ticks
from rollwright.timing import Timer

_HEARTBEAT_S = 0.025


class RolloutLoop:
    """`start` episodes in some slots, then `step` them all. An ended slot stays idle until started again.

    Observers hear of everything in their order, after the success rule. `heartbeat` is called just before
    the first action is sent, and then between steps, at most 40 times a second.
    """

    def __init__(
        self,
        env: BatchedEnv,
        agent: Agent,
        observers: Sequence[Observer] = (),
        *,
        training: bool,
        scoring: Scoring = DEFAULT_SCORING,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.env, self.agent = env, agent
        self.context = Context(None, [None] * env.num_envs, env.tasks, training=training)
        self.ticks = 0
        """Ticks executed, over all slots."""
        self.human_ticks = 0
        """Those of them in which a hand acted."""
        has_policy = not isinstance(agent.policy, OperatorPolicy)
        self._tracker = EpisodeTracker(env, scoring.env_statistics, has_policy)
        self._actions = Layout(env.action_space, "action")
        self._success = SuccessRule(scoring.success)
        self._note = self._count if env.device is None else self._tracker.defer
        self._chunked = agent.pipelines.chunk is not None
        self._ended: list[EpisodeResult] = []
        observers = [self._success, *observers]
        self._before_reset, self._before_step, self._on_transition, self._on_episode = (
            [getattr(o, call) for o in observers if getattr(type(o), call) is not getattr(Observer, call)]
            for call in ("before_reset", "before_step", "on_transition", "on_episode")
        )
        self._heartbeat, self._next_beat = heartbeat, 0.0
        self._starting_late: Array | None = None
        self._counted: tuple[Array, int] = (None, 0)
        self._nan_check = None if env.device is None else NanCheck(env, agent.pipelines)
        self._check_observation = finite_check(env.observation_space, "observation", allow_infinite=True)
        self._check_action = finite_check(env.action_space, "action")
        # A network that trains clips its own actions to the space. A frozen policy under it does not.
        in_bounds = training and not (
            agent.pipelines.action.pieces or isinstance(agent.policy, CorrectedPolicy)
        )
        self._check_bounds = None if in_bounds or env.device else ActionCheck(env.action_space)
        self._timers = Timer("step"), Timer("policy_inference"), Timer("env_step")
        self._reset_timer = Timer("reset")

    def start(self, slots: Array, seeds: Sequence[int | None] | None = None) -> None:
        """Begin an episode in each slot of the mask. `seeds` has an entry for every slot."""
        context = self.context
        for call in self._before_reset:
            call(slots, context)
        with self._reset_timer:
            context.observation = self.env.reset(slots, seeds)
        if self._nan_check:
            slots = to_device(slots, next(named_leaves(context.observation))[1])
        if seeds is None and self.env.late_starts:
            self._starting_late = slots if self._starting_late is None else self._starting_late | slots
            context.idle = slots if context.idle is None else context.idle | slots
        else:
            context.starts = slots if context.starts is None else context.starts | slots
        if seeds is not None and self.env.seedable:
            context.seeds = list(seeds)
        elif context.training and self.env.device is None:  # or a policy would repeat its first noise
            for slot in slots.nonzero()[0].tolist():
                context.seeds[slot] = None
        if self._nan_check:
            self._nan_check.note_reset(self.ticks, context.observation)
            return
        try:
            self._check_observation(context.observation)
        except NumberError as fault:
            raise NumberError(f"at the reset after step {self.ticks}: {fault}") from None

    def set_idle(self, slots: Array) -> None:
        """Say which slots are to have no episode."""
        slots = slots if self._starting_late is None else slots | self._starting_late
        self.context.idle = slots if slots.any() else None

    def step(self) -> Step:
        """One action in every slot."""
        env, context = self.env, self.context
        whole, inference, env_step = self._timers
        ticks_before, first = self.ticks, not self._next_beat
        if not first and time.monotonic() >= self._next_beat:
            self._beat()
        try:
            with whole:
                inputs, actions = self.agent.act(context, inference)
                if not self._nan_check:
                    self._check_action(actions)
                if self._check_bounds:
                    self._check_bounds(actions, context.idle, ticks_before + 1)
                for call in self._before_step:
                    call(inputs, context)
                if first:
                    self._beat()
                with env_step:
                    tasks, sent_at = context.tasks.copy(), time.time()
                    env.send(actions)
                    step = env.receive()
                    if type(step.infos) is not InfoColumns and any(step.infos):
                        step.intervened = intervened_slots(step.infos)
                    if self._on_transition:
                        transition = Transition(
                            context.observation, inputs, actions, tasks, self._chunked, step, sent_at
                        )
                        for call in self._on_transition:
                            call(transition)
                    self._note(step)
                if self._nan_check:
                    self._nan_check.note_step(ticks_before + 1, inputs, actions, step)
                self._advance(actions, step)
        except NumberError as fault:
            raise NumberError(f"at step {ticks_before + 1}: {fault}") from None
        return step

    def sync(self) -> list[EpisodeResult]:
        """The episodes that ended since the last call. A device is waited for, and a NaN on it raised."""
        if self._nan_check:
            self._nan_check.check()
            for step in self._tracker.fetch():
                self._count(step)
        ended, self._ended = self._ended, []
        return ended

    def _count(self, step: Step) -> None:
        self._success.watch(step)
        for episode in self._tracker.add(step):
            for call in self._on_episode:
                call(episode)
            self._ended.append(episode)

    def _beat(self) -> None:
        self._next_beat = time.monotonic() + _HEARTBEAT_S
        self._heartbeat()

    def _advance(self, actions: Tree, step: Step) -> None:
        context = self.context
        if step.ticks is not self._counted[0]:  # most envs give one constant array, which is summed once
            self._counted = step.ticks, int(step.ticks.sum())
        self.ticks += self._counted[1]
        all_known = step.missing is None and not step.late
        if not self._nan_check:
            self._check_observation(step.observation)
            require_finite(step.reward if all_known else step.known_rewards(), "reward")
        if step.intervened is not None or context.taken_over is not None:
            self.human_ticks += sum(count_human_ticks(step).values())
            context.taken_over, actions = after_hand(step, actions, context, self._actions, self._chunked)
        context.observation, context.last_action, context.infos = step.observation, actions, step.infos
        context.last_reward, context.rows_left = step.reward if all_known else None, step.rows_left
        context.starts, self._starting_late = self._starting_late, None
        if context.starts is not None:
            still_idle = context.idle & ~context.starts
            context.idle = still_idle if still_idle.any() else None
