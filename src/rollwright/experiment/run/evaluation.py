"""A run's final evaluation: each episode stored as it ends, and then the metrics."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any

from rollwright.experiment.run.assembly import for_evaluation
from rollwright.experiment.run.labels import LabelBook, play_and_store
from rollwright.experiment.run.replay import episode_queue
from rollwright.experiment.run.state import RunState
from rollwright.experiment.run.tally import Progress
from rollwright.gate.confidence import settled
from rollwright.gate.looks import gate_after_looks, read_looks
from rollwright.policies.adapters.replay.drift import drift_metrics
from rollwright.policies.agent import Agent
from rollwright.policies.saved import Checkpoint
from rollwright.recording.video import VideoRecorder
from rollwright.results.experiment import without_copies
from rollwright.results.folder import is_void
from rollwright.rollout.evaluation import (
    EpisodeQueue,
    by_slot,
    copied_episodes,
    push_progress,
    summarize,
)
from rollwright.rollout.info_means import EpisodeInfoMeans, info_metrics
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer

_log = logging.getLogger(__name__)


def evaluate(run: RunState, policy: Checkpoint | Agent, asked: int, stack: ExitStack) -> None:
    def heartbeat() -> None:
        run.note_motion()
        recent = [episode["reward"] for episode in episodes[-100:] if episode["reward"] is not None]
        reward = sum(recent) / len(recent) if recent else None
        run.progress(Progress("evaluating", len(episodes), queue.planned, loop.ticks, reward))

    run.env, agent = for_evaluation(run.config, run.env, policy)
    stack.callback(agent.policy.close)
    done = {episode["index"] for episode in run.earlier.episodes}
    queue = episode_queue(run.env, agent.policy, asked, run.config.seed, done)
    _explain_shares(run, asked, queue.planned)
    rows = run.recorders and run.recorders.of_evaluation(run.env, queue.playing.__getitem__)
    run.book = book = LabelBook(run.env, run.folder, lambda: queue.playing[0], rows or run.folder)
    episodes = book.episodes
    recorders: list[Observer] = [book, rows] if rows else [book]
    keys = run.spec.env.info_keys
    if infos := keys and EpisodeInfoMeans(run.env, keys):
        recorders.insert(0, infos)
    if video := run.spec.video:
        recorder = VideoRecorder.of_evaluation(run.env, video, run.folder.videos, queue.playing.__getitem__)
        recorders.append(stack.enter_context(closing(recorder)))
    loop = RolloutLoop(
        run.env, agent, recorders, training=False, scoring=run.spec.scoring, heartbeat=heartbeat
    )
    _play(run, loop, queue, book, rows or nullcontext())
    # Only now: the episodes of a broken evaluation are those that ended first, which is no fair sample.
    run.tally.copied_episodes = copied = copied_episodes(episodes, run.env.num_envs)
    if copied:
        _log.warning(
            f"some envs played the very same episodes, so only {len(episodes) - len(copied)} of "
            f"{len(episodes)} count. If they take their seed when they are made, set `env.seed_kwarg`"
        )
    metrics, run.tally.intervals = summarize(counted := without_copies(episodes, copied))
    metrics |= info_metrics(counted, keys)
    if infos and loop.ticks and not run.earlier.episodes:
        infos.warn_of_unseen()
    run.tally.metrics.update(metrics | (drift_metrics(episodes) if run.spec.policy.type == "replay" else {}))
    run.tally.metrics.setdefault("human_steps", sum(line.get("human_steps", 0) for line in episodes))
    run.tally.slots, run.tally.stopped_early = by_slot(episodes), len(episodes) < queue.planned


def _explain_shares(run: RunState, asked: int, planned: int) -> None:
    if planned > asked:
        _log.warning(
            f"the {run.env.num_envs} envs may hold different tasks, so each plays an equal share: "
            f"{planned} episodes in place of {asked}. If they hold the same, set `env.alike: true`"
        )
    if run.env.alike is False and (unequal := sum("slot" not in e for e in run.earlier.episodes)):
        _log.warning(
            f"{unequal} stored episodes were played by whichever env was free, which favours short ones; "
            f"if the envs differ, delete {run.folder.episodes} and resume"
        )


def _play(
    run: RunState,
    loop: RolloutLoop,
    queue: EpisodeQueue,
    book: LabelBook,
    storing: AbstractContextManager[Any],
) -> None:
    """Store and count each episode as it ends, until the queue is empty or the gate is settled."""
    spec, tally, bookmark, episodes = run.spec, run.tally, run.earlier.bookmark, book.episodes
    gate = spec.gate and gate_after_looks(spec.gate, read_looks(run.folder))
    peek: _InIndexOrder

    def count_anew() -> None:
        nonlocal peek
        peek = _InIndexOrder(settled(gate) if gate else lambda _: False, queue.stop)
        for episode in episodes:
            peek(episode)
        tally.episodes = len(episodes)
        tally.steps = tally.steps if spec.train else sum(episode["length"] for episode in episodes)
        push_progress(run.env, episodes, queue.planned)

    count_anew()
    mid_game = run.spec.scoring.env_statistics and spec.train is not None and not run.other_env
    bookmark.begin()
    finished_ticks = 0
    try:
        with storing, closing(play_and_store(loop, book, queue, mid_game, count_anew)) as lines:
            for episode in lines:
                bookmark.note_episode(finished_ticks := loop.ticks)
                if is_void(episode):
                    continue
                tally.episodes += 1
                tally.steps += 0 if spec.train else episode["length"]
                peek(episode)
                if spec.env.remote:  # it counts all episodes, of which a simulator may play millions
                    push_progress(run.env, episodes, queue.planned)
    except BaseException as error:  # it may have come between storing an episode and counting it
        stored = run.folder.read_episodes()
        under_way = set(queue.playing) - {None} - {episode["index"] for episode in stored}
        dropped = isinstance(error, KeyboardInterrupt) and under_way and loop.ticks > finished_ticks
        if dropped and (run.env.hardware or spec.env.remote):
            # A resume plays it anew, which must not be a way to drop a bad episode unseen.
            text = "an episode under way was dropped, to be played again"
            run.earlier.interruptions.append({"cause": "interrupted", "text": text, "count": 1})
        tally.episodes = len(stored)
        tally.steps = tally.steps if spec.train else sum(episode["length"] for episode in stored)
        raise
    finally:
        bookmark.catch_up(loop.ticks)
        if spec.train is None:
            tally.metrics["steps_per_second"] = bookmark.steps_per_second(loop.ticks)


class _InIndexOrder:
    """Feeds episodes to a sequential test by index, not as they end, and calls `stop` once it is settled."""

    def __init__(self, test: Callable[[dict[str, Any]], bool], stop: Callable[[], None]) -> None:
        self._test, self._stop = test, stop
        self._early: dict[int, dict[str, Any]] = {}
        self._next = 0

    def __call__(self, episode: dict[str, Any]) -> None:
        self._early[episode["index"]] = episode
        while self._next in self._early:
            if self._test(self._early.pop(self._next)):
                self._stop()
            self._next += 1
