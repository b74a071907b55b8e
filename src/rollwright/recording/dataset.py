"""The observers that record episodes as a dataset, one for the evaluation and one for the training."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree
from rollwright.datasets.columns import ACTION, REWARD, TIME
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.recording.rows import EpisodeRows, Tape
from rollwright.recording.spec import RecordSpec
from rollwright.recording.storage import Recording, task_succeeded
from rollwright.results.folder import is_void
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.evaluation import episode_line
from rollwright.rollout.labels import Line, corrected
from rollwright.rollout.observer import Observer, Transition
from rollwright.timing import Timer

_log = logging.getLogger(__name__)
_RECORD = Timer("record_ticks")
_CORRECTABLE = 3  # the latest episodes whose labels an operator may still change
_TAPE_WASTE = 16  # the tape keeps every slot, so it serves only while one in so many is recorded
_TELLING = frozenset({"ticks", "executed"})  # an info with one of these knows more than its step


class _Recorder(Observer):
    """Keeps the rows of each slot's episode. As a context manager, it stores all that it was given.

    `is_real` says that an episode can't be played again, as on a robot, so that even part of one is kept.
    """

    phase: str

    def __init__(self, env: BatchedEnv, spec: RecordSpec, recording: Recording, is_real: bool) -> None:
        self._env, self._spec, self._recording, self._is_real = env, spec, recording, is_real
        self._layout = recording.layout
        self._playing: set[int] = set()
        self._open: dict[int, EpisodeRows] = {}
        self._tape = Tape(env.num_envs)
        self._least_on_tape = env.num_envs / _TAPE_WASTE
        self._tasks = list(env.tasks)  # those of the rows on the tape
        self._all_ticked: Array = None
        self._step: Step | None = None
        self._warned = False
        self._passed_over: deque[tuple[EpisodeRows, Any, dict[str, Any]]] = deque()
        """The latest that were not of the kind to keep, with tags and facts: a correction may come."""

    def before_step(self, inputs: Tree, context: Context) -> None:
        for slot in () if context.starts is None else context.starts.nonzero()[0].tolist():
            # A slot that restarts within its episode has only lost a life.
            if slot not in self._playing and self._wants(slot):
                self._open[slot] = EpisodeRows(self._recording.encoders(), context.seeds[slot])
                self._tape.begin(slot)
            self._playing.add(slot)

    def on_transition(self, transition: Transition) -> None:
        with _RECORD:
            self._step = step = transition.step
            if len(self._open) >= self._least_on_tape and self._is_plain(transition):
                columns: dict[str, Any] = self._layout.observation.to_columns(transition.observation)
                columns[ACTION] = self._layout.action.to_column(transition.proposed)
                columns[REWARD], columns[TIME] = step.reward, transition.sent_at
                self._tape.add(columns)
            else:
                for slot, rows in self._open.items():
                    self._take_tape(slot, rows)
                    self._tape.begin(slot)
                    self._add_ticks(transition, slot, rows)
                self._tasks = transition.tasks
            self._recording.catch_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            self._finish(stopped=error is not None)
        finally:
            for rows in [*self._open.values(), *(held[0] for held in self._passed_over)]:
                rows.discard()
            self._recording.flush()

    def _wants(self, slot: int) -> bool:
        """Whether to keep the rows of the episode that the slot begins."""
        raise NotImplementedError

    def _finish(self, stopped: bool) -> None:
        """Deal with the episodes that are not yet stored."""
        raise NotImplementedError

    def _is_plain(self, transition: Transition) -> bool:
        """Whether each open slot ran one tick, as it was sent, under the task of the rows before."""
        step = transition.step
        if self._layout.cameras or transition.chunked or step.late or step.missing is not None:
            return False
        if transition.tasks != self._tasks:
            return False
        if any(step.infos) and not all(map(_TELLING.isdisjoint, step.infos)):
            return False
        if step.ticks is not self._all_ticked and (step.ticks == 1).all():
            self._all_ticked = step.ticks  # most envs give one constant array
        return step.ticks is self._all_ticked or all(step.ticks[slot] == 1 for slot in self._open)

    def _take_tape(self, slot: int, rows: EpisodeRows) -> None:
        if block := self._tape.take(slot):
            rows.add(self._tasks[slot] or "", self._layout.as_proposed(block))

    def _add_ticks(self, transition: Transition, slot: int, rows: EpisodeRows) -> None:
        if not transition.step.ticks[slot]:
            rows.rewards(np.empty(0), transition.step, slot)
            return
        ticks = transition.ticks(slot)
        block, frames = self._layout.block(ticks, rows.rewards(ticks.rewards, transition.step, slot))
        for tick in range(len(ticks)):
            for camera, video in rows.videos.items():
                video.add(frames[camera][tick])
        rows.add(transition.tasks[slot] or "", block)

    def _end(self, slot: int) -> EpisodeRows | None:
        """Take the slot's episode out of those under way. None if there is nothing to store."""
        self._playing.discard(slot)
        if (rows := self._open.pop(slot, None)) is None:
            return None
        self._take_tape(slot, rows)
        if not rows.blocks:
            rows.discard()
            return None
        for video in rows.videos.values():
            video.end()
        if self._step is not None and self._env.has_final_observations:
            rows.final_observation = self._layout.final_observation(self._step.observation, slot)
        return rows

    def _store(self, rows: EpisodeRows, line: Mapping[str, Any], tag: Any = None, **facts: Any) -> int | None:
        """Its index in the dataset, or None if it is not of the kind to keep. `tag` is for `_amend`."""
        if self._keeps(line):
            return self._recording.add(rows, {"phase": self.phase, "line": line, **facts})
        self._passed_over.append((rows, tag, facts))
        if len(self._passed_over) > (_CORRECTABLE if self._env.has_operator else 0):
            self._passed_over.popleft()[0].discard()
        return None

    def _keeps(self, line: Mapping[str, Any]) -> bool:
        if (kind := self._spec.episodes) not in ("successful", "failed"):
            return True
        if is_void(line):
            return False
        if (success := task_succeeded(line)) is None and line["index"] is not None and not self._warned:
            self._warned = True
            _log.warning(f"record.episodes is {kind!r}, and an episode without a verdict counts as failed")
        return bool(success) == (kind == "successful")

    def _amend(self, number: int | None, line: Mapping[str, Any], tag: Any) -> int | None:
        """Give an episode its corrected line. Returns its index in the dataset, which it may only now get."""
        places = [place for place, held in enumerate(self._passed_over) if held[1] == tag]
        if number is None and places and self._keeps(line):
            rows, _, facts = self._passed_over[places[-1]]  # any before it is a void's
            del self._passed_over[places[-1]]
            number = self._store(rows, line, **facts)
        if number is not None:
            self._recording.amend(number, line, withdrawn=not self._keeps(line))
        self._recording.flush()
        return number


def _unfinished_line(rows: EpisodeRows, reason: str) -> dict[str, Any]:
    """What stands for the line of an episode that never ended."""
    return {
        "index": None,
        "seed": rows.seed,
        "reward": None,
        "length": sum(len(block[TIME]) for _, block in rows.blocks),
        "success": None,
        "terminated": False,
        "truncated": True,
        "end_reason": reason,
    }


class EvaluationRecorder(_Recorder):
    """`index_of(slot)` is the index of the slot's episode, or None if it doesn't count."""

    phase = "evaluation"

    def __init__(
        self,
        env: BatchedEnv,
        spec: RecordSpec,
        recording: Recording,
        is_real: bool,
        index_of: Callable[[int], int | None],
    ) -> None:
        super().__init__(env, spec, recording, is_real)
        self._index_of = index_of
        self._ended: dict[int | None, EpisodeRows] = {}

    def on_episode(self, episode: EpisodeResult) -> None:
        if rows := self._end(episode.slot):
            self._ended[self._index_of(episode.slot)] = rows

    def append_episode(self, line: dict[str, Any]) -> None:
        """Store the line's episode, and then the line, which gets `dataset_episode`."""
        rows = self._ended.pop(line["index"], None)
        if rows and (number := self._store(rows, line.copy(), line["index"])) is not None:
            line["dataset_episode"] = number
        self._recording.append_line(line, wait=self._is_real)

    def amend(self, line: dict[str, Any]) -> None:
        """Take the corrected line of an earlier episode. On return, episodes.jsonl lacks no line."""
        own = {key: value for key, value in line.items() if key != "dataset_episode"}
        if (number := self._amend(line.get("dataset_episode"), own, line["index"])) is not None:
            line["dataset_episode"] = number

    def _wants(self, slot: int) -> bool:
        index, wanted = self._index_of(slot), self._spec.episodes
        return index is not None and (isinstance(wanted, str) or index < wanted)

    def _finish(self, stopped: bool) -> None:
        for rows in filter(None, [*self._ended.values(), *map(self._end, list(self._open))]):
            if self._is_real:
                self._store(rows, _unfinished_line(rows, "interrupted"))
            else:
                rows.discard()


class TrainingRecorder(_Recorder):
    """`steps()` tells how far the training has come."""

    phase = "training"

    def __init__(
        self, env: BatchedEnv, spec: RecordSpec, recording: Recording, is_real: bool, steps: Callable[[], int]
    ) -> None:
        super().__init__(env, spec, recording, is_real)
        self._steps = steps
        earlier = recording.training_facts()
        self._count = len(earlier)
        # A resume goes back to the checkpoint, and a simulator would then give the same episodes again.
        self._stored_to = (-1, 0) if is_real or not earlier else (earlier[-1]["step"], earlier[-1]["slot"])
        self._waiting: deque[tuple[EpisodeRows, EpisodeResult | str, tuple[int, int]]] = deque()
        self._latest: deque[tuple[EpisodeResult | str, Line, int | None]] = deque(maxlen=_CORRECTABLE)

    def before_reset(self, slots: Array, context: Context) -> None:
        ended = None if self._step is None else self._step.ended
        for slot in self._playing.intersection(slots.nonzero()[0].tolist()):
            if ended is None or not ended[slot]:
                self._note_end(slot, "interrupted")

    def on_transition(self, transition: Transition) -> None:
        super().on_transition(transition)
        if self._waiting:
            self._store_ready()

    def on_episode(self, episode: EpisodeResult) -> None:
        self._note_end(episode.slot, episode)
        self._store_ready()

    def amend(self, episode: EpisodeResult, label: Mapping[str, Any]) -> None:
        """Take the corrected label of one of the latest episodes."""
        self._store_ready(wait=True)
        for place, (ending, old, number) in enumerate(list(self._latest)):
            if ending is episode:
                line = corrected(old, label)
                self._latest[place] = ending, line, self._amend(number, line, id(ending))

    def _wants(self, slot: int) -> bool:
        wanted = self._spec.episodes
        return isinstance(wanted, str) or self._count + len(self._open) < wanted

    def _note_end(self, slot: int, ending: EpisodeResult | str) -> None:
        """`ending` is a reason where the episode has no result."""
        if rows := self._end(slot):
            if (place := (self._steps(), slot)) > self._stored_to:
                self._waiting.append((rows, ending, place))
                self._count += 1
            else:
                rows.discard()

    def _store_ready(self, wait: bool = False) -> None:
        """Store episodes in the order of their ends, each once its rewards have come."""
        while self._waiting and (wait or _has_come(self._waiting[0][1])):
            rows, ending, (step, slot) = self._waiting.popleft()
            if isinstance(ending, str):
                line = _unfinished_line(rows, ending)
            else:
                line = episode_line(None, rows.seed, ending)
            number = self._store(rows, line, id(ending), step=step, slot=slot)
            if self._env.has_operator:
                self._latest.append((ending, line, number))

    def _finish(self, stopped: bool) -> None:
        if self._is_real or not stopped:
            for slot in sorted(self._open):
                self._note_end(slot, "interrupted" if stopped else "training_ended")
        if stopped:  # Ctrl+C must not wait for a reward model
            self._waiting = deque(
                (rows, ending if _has_come(ending) else "interrupted", place)
                for rows, ending, place in self._waiting
            )
        self._store_ready(wait=True)


def _has_come(ending: EpisodeResult | str) -> bool:
    """Whether its line can be made without a wait or an error, which is the trainer's to raise."""
    if isinstance(ending, str):
        return True
    notes = [*ending.info.get("episode_notes", {}).values(), *ending.notes.values()]
    futures = [*ending.late, *(note for note in notes if isinstance(note, Future))]
    return all(future.done() and not future.cancelled() and not future.exception() for future in futures)
