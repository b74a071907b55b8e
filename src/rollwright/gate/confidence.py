"""Bounds that ask for confidence, and ending an evaluation once they are settled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rollwright.evidence.intervals import (
    Interval,
    exact_lower_bound,
    is_binary,
    is_constant,
    mean_interval,
    unlike_normal,
)
from rollwright.evidence.sequential import RateTest, anytime_lower_bound, mean_lower_bound
from rollwright.gate.spec import GateSpec, Side
from rollwright.results.experiment import without_copies

EPISODE_KEYS = {"reward": "reward", "episode_length": "length", "success_rate": "success", "score": "score"}
CUT_SHORT = ("stopped", "fault", "rejected", "parked", "shutdown", "disconnected", "no_observation")
LEAST_FOR_A_MEAN = 10  # episodes; fewer say too little of their spread
DECLARE_RANGE = "add `range: [low, high]` to the bound, the limits of any one episode"


class Claim(NamedTuple):
    """That the mean of `metric` keeps to a bound."""

    metric: str
    side: Side
    value: float
    confidence: float
    limits: Interval | None = None
    """The declared range of one episode's value."""


def episode_value(episode: Mapping[str, Any], metric: str) -> float | None:
    """The episode's part in `metric`; None where it is missing or no usable number."""
    value = episode.get(EPISODE_KEYS[metric])
    if not isinstance(value, int | float) or not abs(value) < 1e150:  # its square must be finite
        return None
    if metric == "score" and not 0 <= value <= 1:
        return None
    return None if metric == "success_rate" and value not in (0, 1) else float(value)


def cut_short(episodes: Sequence[Mapping[str, Any]], metric: str) -> str:
    """What ended the episodes that lack `metric`, where it came from outside the env."""
    reasons = Counter(str(e.get("end_reason")) for e in episodes if episode_value(e, metric) is None)
    return ", ".join(f"{count} ended by {why}" for why, count in reasons.most_common() if why in CUT_SHORT)


def judge_confident(
    played: Sequence[dict[str, Any]], claim: Claim, sequential: bool, slots: int = 1, copied: Any = None
) -> tuple[bool, float | None, str]:
    """Whether episodes, in index order, show the bound; the bound that they do show; and why, in words.

    `slots` take turns, and may play different tasks.
    `copied` is the result's `copied_episodes`. They count for nothing, and leave no gap in the indices.
    """
    metric, side, value, confidence, limits = claim
    episodes, limits = without_copies(played, copied), limits or ((0, 1) if metric == "score" else None)
    fair = len(without_copies(played[: _unbroken(played) // slots * slots], copied))
    values = [known for episode in episodes if (known := episode_value(episode, metric)) is not None]
    if not episodes:
        return False, None, f"{metric} needs evaluation episodes, and there are none"
    if missing := len(episodes) - len(values):
        causes = cut_short(episodes, metric)
        return (
            False,
            None,
            f"{metric} is missing in {missing} of {len(episodes)} episodes{causes and f': {causes}'}",
        )
    for k, one in enumerate(values):
        if limits and not limits[0] <= one <= limits[1]:
            where = f"episode {episodes[k].get('index', k)}, outside its declared range"
            return False, None, f"{metric} is {one:.15g} in {where} [{limits[0]:.15g}, {limits[1]:.15g}]"
    if slots > 1 and not (values := values[:fair]):
        return False, None, f"{metric} needs an episode from each of the {slots} slots"
    slots = max(len(without_copies(played[:slots], copied)), 1)
    if metric == "success_rate" or (metric == "reward" and not limits and is_binary(values)):
        # A bound on anything but success never ends a passing evaluation.
        usable = fair if sequential and metric == "success_rate" else None
        shown, passed, refuted, data = _judge_rate(values, side, value, confidence, usable, slots)
    else:
        data = f"{len(values)} episodes with a mean of {math.fsum(values) / len(values):.6g}"
        interval = _mean_limits(values, confidence, limits)
        if interval is None:
            return False, None, f"confidence in {metric} needs {LEAST_FOR_A_MEAN} episodes, not {len(values)}"
        if not limits and is_constant(values):
            equal = f"{metric} is {values[0]:.6g} in all {len(values)} episodes"
            return False, None, f"{equal}, which does not show how rare another value is; {DECLARE_RANGE}"
        sign = 1 if side == "lower" else -1
        shown, other = interval[::sign]
        passed, refuted = sign * shown >= sign * value, sign * other < sign * value
    if copies := len(played) - len(episodes):
        data += f" (without {copies} that are copies)"
    within, beyond = ("at least", "below") if side == "lower" else ("at most", "above")
    bound = f"{value:g} at {confidence * 100:g}% confidence: {data}"
    if passed:
        return True, shown, f"{metric} is {within} {bound} show {within} {shown:.4g}"
    if refuted:
        return False, shown, f"{metric} is {beyond} {bound}"
    only = f"show only {within} {shown:.4g}; more episodes may settle it"
    return False, shown, f"{metric} is not shown to be {within} {bound} {only}"


def doubt_in_shape(episodes: Sequence[Mapping[str, Any]], metric: str) -> str | None:
    """A warning for a bound without a range, where the episodes are not as Student's bound assumes."""
    values = [known for episode in episodes if (known := episode_value(episode, metric)) is not None]
    if len(values) < LEAST_FOR_A_MEAN or is_binary(values) or is_constant(values):
        return None
    if (shape := unlike_normal(values)) is None:
        return None
    return f"{metric} is {shape} over the episodes, so its confidence may be overstated; {DECLARE_RANGE}"


def _mean_limits(values: list[float], confidence: float, limits: Interval | None) -> Interval | None:
    """Each end is one-sided at `confidence`."""
    if limits is None:
        return mean_interval(values, 2 * confidence - 1) if len(values) >= LEAST_FOR_A_MEAN else None
    low, high = limits
    upper = -mean_lower_bound([-value for value in values], -high, -low, confidence)
    return mean_lower_bound(values, low, high, confidence), upper


def _judge_rate(
    values: list[float], side: Side, value: float, confidence: float, sequential: int | None, slots: int
) -> tuple[float, bool, bool, str]:
    """`sequential` is how many of the values a test that may have stopped early can use."""
    # An upper bound on successes is a lower bound on failures.
    wins = [bool(success) == (side == "lower") for success in values]
    rate = _flipped(value, side)
    if sequential is not None:
        test = RateTest(rate, confidence)
        passed = test.feed(wins[:sequential], slots) is True
        won, n = test.successes, test.successes + test.failures
        shown = anytime_lower_bound(won, n - won, confidence)
        refuted = test.above is False
    else:
        won, n = sum(wins), len(wins)
        shown, against = (exact_lower_bound(count, n, confidence) for count in (won, n - won))
        if slots > 1:
            # Unequal rates have thinner tails than their mean's binomial, but only from one success beyond
            # that mean on (Hoeffding, 1956).
            shown, against = min(shown, max(won - 1, 0) / n), min(against, max(n - won - 1, 0) / n)
        passed, refuted = shown >= rate, 1 - against < rate
    successes, among = won if side == "lower" else n - won, "the first " * (n < len(wins))
    data = f"{successes} success{'es' * (successes != 1)} in {among}{n} episodes"
    return _flipped(shown, side), passed, refuted, data


def settled(gate: GateSpec) -> Callable[[Mapping[str, Any]], bool]:
    """A function to feed the episodes to, in index order. It returns True once evaluation may stop.

    That is when one bound with a confidence is refuted, or all are shown. Only a rate is settled early.
    Episodes that name their `slot` are looked at in whole rounds, whose size shows when slot 0 comes again.
    """
    confident = [(name, side, bound) for name, side, bound in gate.bounds() if bound.confidence]
    tests = [
        (side, RateTest(_flipped(bound.value, side), bound.confidence))
        for name, side, bound in confident
        if name == "success_rate" and bound.confidence and gate.stop_early
    ]
    waiting: list[bool] = []
    slots = 0  # not known yet

    def feed(episode: Mapping[str, Any]) -> bool:
        nonlocal slots
        success = episode_value(episode, "success_rate")
        if success is None:  # the bound will fail, and skipping unlabelled episodes would bias the test
            tests.clear()
        if not slots and not episode.get("slot"):
            slots = len(waiting) if "slot" in episode else 1
        waiting.append(bool(success))
        if not slots or len(waiting) % slots:
            return False
        answers = [test.feed([won == (side == "lower") for won in waiting], slots) for side, test in tests]
        waiting.clear()
        return False in answers or (0 < len(answers) == len(confident) and all(answers))

    return feed


def _flipped(rate: float, side: Side) -> float:
    return rate if side == "lower" else 1 - rate


def _unbroken(episodes: Sequence[Mapping[str, Any]]) -> int:
    """How many episodes come before the first gap in the indices. Those after it ended sooner than the
    missing one, so they are no fair sample."""
    return next((k for k, episode in enumerate(episodes) if episode.get("index", k) != k), len(episodes))
