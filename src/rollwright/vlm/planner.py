"""Breaks the goal into steps, each of which becomes the instruction.

Each env has one request in flight. A reply that is empty, too long, late or meant for an ended episode is
dropped, and the current step stays. Until an episode's first step is planned, the goal is the instruction.
Without a reward, only the interval triggers a plan.

With `new_tasks`, a reply that starts `NEW TASK:` replaces the goal without a reset. The next episode starts
from `task` again.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.data.trees import Tree
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import RollwrightError
from rollwright.text import printable
from rollwright.timing import Timer
from rollwright.vlm.backend import Backend, explain
from rollwright.vlm.caller import DeadlineCaller
from rollwright.vlm.camera import Camera
from rollwright.vlm.curve import ScorePoint
from rollwright.vlm.episodic import EpisodicWrapper, with_note
from rollwright.vlm.progress import ProgressReward
from rollwright.vlm.prompts import OFFER_NEW_TASK, PLAN
from rollwright.vlm.replies import Reply, read_reply
from rollwright.vlm.spec import PlannerSpec
from rollwright.vlm.triggers import ScoreScale, Triggers

_log = logging.getLogger(__name__)
_PLAN, _WAIT = Timer("plan"), Timer("wait_for_plan")


@dataclass(frozen=True, slots=True)
class _Request:
    frame: np.ndarray
    text: str
    reason: str
    reply: Future[str]


@dataclass(slots=True)
class _PlannedEpisode:
    goal: str
    triggers: Triggers
    ticks: int = 0
    subtasks: list[dict[str, Any]] = field(default_factory=list)
    request: _Request | None = None
    due: str | None = None
    """A reason to plan at once, whatever the triggers say."""
    points: Sequence[ScorePoint] = ()
    points_read: int = 0


class SubtaskPlanner(EpisodicWrapper):
    """Wraps any `ProgressReward`, to follow its scores. `tasks` holds steps; `set_task` sets a goal."""

    def __init__(self, env: BatchedEnv, backend: Backend, spec: PlannerSpec, goal: str) -> None:
        super().__init__(env)
        self._backend, self._spec = backend, spec
        self._camera = Camera(env.observation_space, spec.camera, "planner.camera")
        self._progress = env if isinstance(env, ProgressReward) else None
        self._template = (spec.prompt or PLAN) + (OFFER_NEW_TASK if spec.new_tasks else "")
        self._goals = [goal] * env.num_envs
        self._episodes: dict[int, _PlannedEpisode] = {}
        self._scale = ScoreScale()
        self._call = DeadlineCaller(spec.timeout_s)
        self._thread = ThreadPoolExecutor(1, "vlm-plan")
        self._plans = self._dropped = self._failures_in_a_row = 0

    def _begin(self, slot: int, observation: Tree) -> None:
        episode = self._episodes[slot] = _PlannedEpisode(self._goals[slot], Triggers(self._spec, self._scale))
        self._ask(slot, self._camera.frame(observation, slot), "episode start")
        self._take_reply(slot)
        if not episode.subtasks:  # the last episode's step was for another scene
            self._instruct(slot, episode.goal, "no step was planned")

    def _follow(self, step: Step, ticks: np.ndarray, ended: np.ndarray) -> Step:
        infos = list(step.infos)
        for slot, episode in list(self._episodes.items()):
            episode.ticks += int(ticks[slot])
            if ended[slot]:
                infos[slot] = with_note(infos[slot], "subtasks", episode.subtasks)
                self._abandon(slot)
            elif ticks[slot]:
                self._after_chunk(slot, step.observation)
        return replace(step, infos=infos)

    def set_task(self, slot: int, task: str) -> None:
        """Change the goal. The step stays until the next plan, which follows the next chunk."""
        if task != self._goals[slot] and slot in self._episodes:
            self._drop_request(slot, "the goal changed")
            self._episodes[slot].goal, self._episodes[slot].due = task, "new goal"
        self._goals[slot] = task

    def take_stats(self) -> Mapping[str, float]:
        return {**self.env.take_stats(), "Planner/Plans": self._plans, "Planner/Plans Dropped": self._dropped}

    def metrics(self) -> Mapping[str, float | None]:
        return {**self.env.metrics(), "plans": self._plans, "plans_dropped": self._dropped}

    def close(self) -> None:
        try:
            self.env.close()  # first: this parks the arm
        finally:
            self._call.close()
            self._thread.shutdown()
            self._backend.close()

    def _after_chunk(self, slot: int, observation: Tree) -> None:
        episode = self._episodes[slot]
        episode.triggers.add_chunk(self._new_points(slot))
        if episode.request is None:
            due, reason = (True, episode.due) if episode.due else episode.triggers.decide()
            if not due:
                _log.info("env %d: not planning: %s", slot, reason)
                return
            self._ask(slot, self._camera.frame(observation, slot), reason)
        elif not episode.request.reply.done():
            _log.info("env %d: not planning: a request is in flight", slot)
        if not self._spec.overlap or (episode.request and episode.request.reply.done()):
            self._take_reply(slot)

    def _new_points(self, slot: int) -> Sequence[ScorePoint]:
        episode = self._episodes[slot]
        points = self._progress.points(slot) if self._progress else ()
        if points is not episode.points:
            episode.points, episode.points_read = points, 0
        new = points[episode.points_read :]
        episode.points_read += len(new)
        return new

    def _ask(self, slot: int, frame: np.ndarray, reason: str) -> None:
        episode, spec = self._episodes[slot], self._spec
        text = self._backend.text(self._template, episode.goal)

        def plan() -> str:
            with _PLAN:
                return self._call(lambda: self._backend.plan(frame, text, spec.max_length, spec.timeout_s))

        _log.info("env %d: planning: %s", slot, reason)
        episode.request, episode.due = _Request(frame, text, reason, self._thread.submit(plan)), None

    def _take_reply(self, slot: int) -> None:
        episode = self._episodes[slot]
        request, episode.request = episode.request, None
        assert request is not None
        with _WAIT:
            error = request.reply.exception()
        written = None if error else request.reply.result()
        reply = read_reply(written, self._spec) if written is not None else Reply(refusal=explain(error))
        episode.triggers.restart()
        if self._progress is not None:
            record = {
                "tick": episode.ticks,
                "reason": request.reason,
                "reply": written,
                "error": reply.refusal,
            }
            self._progress.save_plan(
                slot, request.frame, record | {"prompt": self._backend.plan_prompt(request.text)}
            )
        if reply.refusal is not None:
            self._dropped += 1
            _log.warning("env %d: keeping the current step: %s", slot, printable(reply.refusal))
        else:
            self._plans += 1
            if reply.new_goal:
                episode.goal, episode.due = reply.text, "new goal"
            self._instruct(slot, reply.text, "new task" if reply.new_goal else request.reason)
        if not isinstance(error, TimeoutError):  # a late reply says nothing of the model's health
            self._failures_in_a_row = self._failures_in_a_row + 1 if error else 0
        if self._failures_in_a_row >= self._spec.max_failures:
            raise RollwrightError(
                f"{self._failures_in_a_row} plan(s) in a row failed (planner.max_failures); "
                f"the last: {reply.refusal}"
            )

    def _instruct(self, slot: int, text: str, reason: str) -> None:
        episode = self._episodes[slot]
        last = episode.subtasks[-1] if episode.subtasks else None
        if last and last["text"] == text and last["goal"] == episode.goal:
            _log.info("env %d: the step stays %r", slot, text)
            return
        _log.info("env %d: the step is now %r, for the goal %r", slot, text, episode.goal)
        self.env.set_task(slot, text)
        episode.subtasks.append({"tick": episode.ticks, "text": text, "goal": episode.goal, "reason": reason})

    def _drop_request(self, slot: int, reason: str) -> None:
        request, self._episodes[slot].request = self._episodes[slot].request, None
        if request is not None:
            request.reply.cancel()
            self._dropped += 1
            _log.info("env %d: dropping the plan in flight: %s", slot, reason)

    def _abandon(self, slot: int) -> None:
        if slot in self._episodes:
            self._drop_request(slot, "the episode ended")
            self._episodes.pop(slot).triggers.restart()
