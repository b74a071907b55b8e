"""Keeping a run's files in step with what its operator says: voids, and corrections that come later."""

from __future__ import annotations

import contextlib
import logging
import secrets
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rollwright.data.context import Context
from rollwright.data.trees import Array
from rollwright.envs.interface import BatchedEnv
from rollwright.files import writing
from rollwright.results.folder import RunFolder, is_void
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.evaluation import EpisodeQueue, play
from rollwright.rollout.labels import Line, corrected
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer

if TYPE_CHECKING:
    from rollwright.recording.dataset import EvaluationRecorder, TrainingRecorder

_log = logging.getLogger(__name__)
VOID, VOID_IN_TRAINING = "void", "void_in_training"  # as causes among a result's interruptions
_CORRECTABLE = 3  # of a training's latest episodes


class LabelBook(Observer):
    """An evaluation's lines. `index_of()` is the episode about to be played, and `store` takes its line."""

    def __init__(
        self,
        env: BatchedEnv,
        folder: RunFolder,
        index_of: Callable[[], int | None],
        store: EvaluationRecorder | RunFolder,
    ) -> None:
        self._env, self._folder, self._index_of, self._store = env, folder, index_of, store
        self._place = folder.path.resolve()
        self.episodes: list[Line] = []
        """Those that count. Like `voids`, it is changed in place."""
        self.voids: list[Line] = []
        self._keys: dict[str, Line] = {}
        for line in folder.read_lines():
            self._enter(line)

    def before_reset(self, slots: Array, context: Context) -> None:
        if self._env.has_operator:
            self._env.set_label_key(self._key(self._index_of()))

    def add(self, line: Line) -> None:
        if is_void(line):
            self._set_video_aside(line)
        self._store.append_episode(line)
        self._enter(line)

    def correct(self, force: bool = False) -> list[Line]:
        """Apply what the operator has changed, and return those lines. `force` is for a start and an end."""
        changed = []
        for key, label in self._env.corrections(self._keys, force).items():
            if (new := corrected(old := self._keys[key], label)) != old:
                self._replace(old, new)
                changed.append(old)
        return changed

    def _key(self, index: int | None) -> str:
        """Of the try at this episode that follows its voids so far. A resume comes to the same."""
        return f"{self._place}:{index}:{sum(void['index'] == index for void in self.voids)}"

    def _enter(self, line: Line) -> None:
        if self._env.has_operator:
            self._keys[self._key(line["index"])] = line
        (self.voids if is_void(line) else self.episodes).append(line)

    def _replace(self, old: Line, new: Line) -> None:
        """The dataset first: after a kill, the operator's change is then still seen as one."""
        voided = is_void(new) and not is_void(old)
        if voided:
            self._set_video_aside(new)
        if not isinstance(self._store, RunFolder):
            self._store.amend(new)
        # Two voids of one episode can be equal, so lines are told apart by their place among its tries.
        tries = [line for line in self._keys.values() if line["index"] == old["index"]]
        fresh = iter([new if line is old else line for line in tries])
        self._folder.replace_episodes(lambda line: next(fresh) if line["index"] == old["index"] else line)
        if voided:
            self.episodes.remove(old)
            self.voids.append(old)
        old.clear()
        old.update(new)

    def _set_video_aside(self, line: Line) -> None:
        """The episode's next try would take its name."""
        if video := line.get("video"):
            earlier = sum(void["index"] == line["index"] for void in self.voids)
            line["video"] = f"{video.removesuffix('.mp4')}-void-{earlier + 1}.mp4"
            path = self._folder.path / video
            with writing(path), contextlib.suppress(FileNotFoundError):  # done just before a kill
                path.replace(self._folder.path / line["video"])


def play_and_store(
    loop: RolloutLoop, book: LabelBook, queue: EpisodeQueue, mid_game: bool, recount: Callable[[], None]
) -> Generator[Line]:
    """Play the queue, and store and yield each line. Voids are played again.

    `recount` is called when earlier lines have changed. Close this while the book's store is still open.
    """

    def take_corrections(force: bool) -> None:
        voids = len(book.voids)
        if book.correct(force):
            for void in book.voids[voids:]:
                queue.again(void["index"])
            queue.go_on()
            recount()

    take_corrections(force=True)
    try:
        while True:
            for line in play(loop, queue, mid_game):
                book.add(line)
                if is_void(line):
                    queue.again(line["index"])
                yield line
                take_corrections(force=False)
            loop.env.review_labels()
            take_corrections(force=True)
            if not queue.waiting:
                return
            mid_game = False
    except BaseException:  # such as Ctrl+C at the next episode's question, just after a correction
        take_corrections(force=True)
        raise


class TrainingLabels(Observer):
    """Counts a training's voids, and takes corrections to its dataset. Close it before that recorder.

    `relearns` says that the learner takes corrections too, for as long as it trains.
    """

    def __init__(self, env: BatchedEnv, recorder: TrainingRecorder | None, relearns: bool) -> None:
        self.voids: dict[str, str] = {}
        """Each one's reason."""
        self._env, self._recorder, self._relearns = env, recorder, relearns
        self._key = ""
        self._latest: dict[str, tuple[EpisodeResult, Mapping[str, Any]]] = {}

    def before_reset(self, slots: Array, context: Context) -> None:
        self._key = secrets.token_hex()
        self._env.set_label_key(self._key)

    def on_episode(self, episode: EpisodeResult) -> None:
        self._latest = dict([*self._latest.items(), (self._key, (episode, episode.label))][-_CORRECTABLE:])
        if episode.void:
            self.voids[self._key] = episode.label["void_reason"]
        self._correct(force=False)

    def __enter__(self) -> TrainingLabels:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self._relearns = False
            self._env.review_labels()
        self._correct(force=True)

    def _correct(self, force: bool) -> None:
        for key, label in self._env.corrections(self._latest, force).items():
            episode, known = self._latest[key]
            if label == known:
                continue
            self._latest[key] = episode, label
            if label.get("void"):
                self.voids[key] = label["void_reason"]
            if not (episode.void or self._relearns) and (
                label.get("void") or label.get("success") not in (None, episode.outcome)
            ):
                _log.warning("a training episode was corrected after the learner had taken its first label")
            if self._recorder:
                self._recorder.amend(episode, label)


def with_voids(
    earlier: Sequence[Mapping[str, Any]], book: LabelBook | None, training: TrainingLabels | None
) -> list[Mapping[str, Any]]:
    """Earlier attempts' interruptions, and a row for each void. A book has its earlier voids itself."""
    voids = [(VOID, line["void_reason"]) for line in book.voids] if book else []
    voids += [(VOID_IN_TRAINING, reason) for reason in training.voids.values()] if training else []
    kept = [row for row in earlier if not (book and row["cause"] == VOID)]
    return [*kept, *({"cause": cause, "text": reason, "count": 1} for cause, reason in voids)]
