"""One run of any trainer, as its logs show it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.events.files import event_files
from rollwright.events.reader import Log, Series, read_log
from rollwright.events.tables.files import table_files
from rollwright.gate.collapse import is_jagged
from rollwright.gate.health import broken_endings
from rollwright.gate.reducers import (
    EPISODE_WINDOW,
    NotFinite,
    Side,
    best_stretch,
    default_reducer,
    held,
    reduce,
    split_reducer,
)
from rollwright.gate.spec import CURVE_METRICS, METRICS, Bound
from rollwright.gate.timers import SavedTimers, check_timer, has_saved_timers, read_saved_timers
from rollwright.gate.trainers import (
    KnownTrainer,
    common_tag,
    is_watched,
    looks_like_reward,
    metric_tags,
    recognise,
)
from rollwright.gate.verdict import Check, compared, downsample, unmeasured

_NEAREST = 5
_AT_THEIR_BEST = ("reward", "episode_length")  # where no reducer is named


@dataclass(frozen=True)
class LoggedRun:
    path: Path
    log: Log
    trainer: KnownTrainer | None
    faults: list[str]
    """Why no bound can pass this run."""
    readable: bool = True
    saved: SavedTimers | None = None
    why_no_timers: str = ""
    """Where there is a file of them that can't be used."""

    @property
    def has_only_timers(self) -> bool:
        return self.saved is not None and not self.log.files

    @property
    def trainer_name(self) -> str | None:
        return self.trainer.name if self.trainer else None

    def tag(self, name: str) -> str | None:
        """The logged tag that a metric, or a tag's own name, stands for."""
        known = self.log.first_of(*metric_tags(self.trainer, name), name, f"monitor/{name}")
        return known or (None if self.trainer else common_tag(name, self.log.scalars))

    def curve(self, name: str) -> Series | None:
        tag = self.tag(name)
        return None if tag is None else self.log.scalars[tag]

    def check(self, name: str, side: Side, bound: Bound) -> Check:
        """Apply a bound on `TAG` or `TAG:REDUCER` to the curve."""
        metric, reducer = (name, None) if name in self.log.scalars else split_reducer(name)
        tag = self.tag(metric)
        if tag is None and name.startswith("timing/") and (self.saved or self.why_no_timers):
            if self.saved is None:
                return unmeasured(name, side, bound.value, self.why_no_timers)
            return check_timer(self.saved.timers, name, side, bound.value)
        if tag is None:
            return unmeasured(name, side, bound.value, self._missing(metric))
        values = self.log.scalars[tag].values
        try:
            if not np.isfinite(values[-1]):
                raise NotFinite(f"ends as {values[-1]}")
            if bound.consecutive_samples:
                value, how = held(values, bound.consecutive_samples, side)
            elif name in _AT_THEIR_BEST and tag.startswith("monitor/"):
                value, how = best_stretch(values, side == "lower" or name == "reward")
            else:
                reducer = reducer or default_reducer(metric, side)
                is_best_reward = (metric, reducer) == ("reward", "best8")
                value, how = reduce(values, reducer, larger_is_better=side == "lower" or is_best_reward)
        except NotFinite as error:
            return replace(unmeasured(name, side, bound.value, f"{tag} {error}"), curve=downsample(values))
        value = _as_written(value, bound.value)
        return compared(
            name, side, bound.value, value, how if tag == metric else f"{how}: {tag}", downsample(values)
        )

    def without_luck(self, name: str, side: Side) -> float | None:
        """Where `name` is taken from the best few of single episodes, their best mean of 100 in a row."""
        curve = self.curve(name) if name in _AT_THEIR_BEST else None
        if curve is None or (self.trainer and self.trainer_name != "cleanrl") or not is_jagged(curve.values):
            return None
        finite = curve.values[np.isfinite(curve.values)]
        return best_stretch(finite, side == "lower")[0] if len(finite) else None

    def lucky_pass(self, name: str, side: Side, bound: Bound) -> str | None:
        """A warning, where the bound is met only by the best few of single episodes."""
        usual = None if bound.consecutive_samples else self.without_luck(name, side)
        if usual is None or compared(name, side, bound.value, _as_written(usual, bound.value)).passed:
            return None
        return (
            f"{name} passes only on its best points, which look like single episodes: their best mean of "
            f"up to {EPISODE_WINDOW} in a row is {usual:.5g}. Bound {name}:last{EPISODE_WINDOW}, or "
            f"{name}:{default_reducer(name, side)} if you mean the best"
        )

    def _missing(self, metric: str) -> str:
        if not self.log.tags:
            return "no scalars were logged" if self.readable else "the log can't be read"
        expected = metric_tags(self.trainer, metric)
        nearest = ", ".join(map(repr, self._nearest(expected[0] if expected else metric, metric)))
        if metric.startswith("timing/"):
            return f"there is no such tag, and save_timers left no file here; the nearest tags are {nearest}"
        if metric.startswith("Info/"):
            return f"there is no such tag (Rollwright logs only env.info_keys); the nearest are {nearest}"
        if metric not in CURVE_METRICS:
            return f"there is no such tag; the nearest are {nearest}"
        if self.trainer is None:
            return (
                f"the trainer is not one that is known, so bound a tag by its name; the nearest are {nearest}"
            )
        if not expected:
            return f"{self.trainer.name} does not log it; the nearest tags are {nearest}"
        hint = " (it needs the Monitor wrapper)" if expected[0].startswith("rollout/ep_") else ""
        return f"the tag {expected[0]!r} is missing{hint}; the nearest are {nearest}"

    def _nearest(self, word: str, metric: str) -> list[str]:
        matcher = difflib.SequenceMatcher(b=word[:200].lower())

        def likeness(tag: str) -> tuple[bool, float]:
            matcher.set_seq1(tag[:200].lower())
            is_named = metric.lower() in tag.lower() or (metric == "reward" and looks_like_reward(tag))
            return is_named, matcher.ratio()

        metrics = [] if metric in METRICS else difflib.get_close_matches(metric[:200], METRICS, 1)
        return [*metrics, *sorted(self.log.tags, key=likeness, reverse=True)][:_NEAREST]


def _as_written(value: float, bound: float) -> float:
    """A log holds float32, in which a success rate of exactly 0.9 is 0.89999998."""
    return bound if abs(bound) < 1e38 and value == float(np.float32(bound)) else value


def read_run(path: Path, wanted: Callable[[str], bool] = lambda tag: True) -> LoggedRun:
    """Read an event file or a run's folder. What is wrong with it goes into `faults`."""
    try:
        is_bare = path.is_dir() and has_saved_timers(path) and not (event_files(path) or table_files(path))
        log = Log() if is_bare else read_log(path, wanted)
    except RollwrightError as error:
        return LoggedRun(path, Log(), None, [str(error)], readable=False)
    trainer = recognise(log.tags)
    saved, why_no_timers = None, ""
    try:
        saved = read_saved_timers(path, log)
    except UsageError as error:
        why_no_timers = str(error)
    if is_bare:
        faults = [why_no_timers] if why_no_timers else []
    elif not log.tags:
        faults = [f"no scalars were logged in {path}"]
    elif log.silent:
        faults = [f"a newer attempt logged nothing: {log.silent} was opened after the last scalar"]
    else:
        faults = broken_endings(log, trainer)
    return LoggedRun(path, log, trainer, faults, saved=saved, why_no_timers=why_no_timers)


def needed_for(names: Iterable[str]) -> Callable[[str], bool]:
    """Picks the tags that bounds of these names, and the checks of every run, look at."""
    named = {form for name in names for form in (name, split_reducer(name)[0])}
    return lambda tag: tag in named or tag.removeprefix("monitor/") in named or is_watched(tag)
