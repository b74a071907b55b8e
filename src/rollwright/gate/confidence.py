"""Bounds that ask for confidence, and ending an evaluation once they are settled."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollwright.evidence.intervals import exact_lower_bound, is_binary, mean_interval
from rollwright.evidence.sequential import RateTest, anytime_lower_bound
from rollwright.gate.spec import GateSpec, Side

EPISODE_KEYS = {"reward": "reward", "episode_length": "length", "success_rate": "success"}
# A few equal returns have no spread, which would pass for certainty.
LEAST_FOR_A_MEAN = 10


def episode_value(episode: Mapping[str, Any], metric: str) -> float | None:
    """The episode's part in `metric`; None where it is missing or no usable number."""
    value = episode.get(EPISODE_KEYS[metric])
    if not isinstance(value, int | float) or not abs(value) < 1e150:  # its square must be finite
        return None
    return None if metric == "success_rate" and value not in (0, 1) else float(value)


def judge_confident(
    episodes: Sequence[Mapping[str, Any]],
    metric: str,
    side: Side,
    value: float,
    confidence: float,
    sequential: bool,
) -> tuple[bool, float | None, str]:
    """Whether episodes, in index order, show the bound; the bound that they do show; and why, in words."""
    values = [known for episode in episodes if (known := episode_value(episode, metric)) is not None]
    if not episodes:
        return False, None, f"{metric} needs evaluation episodes, and there are none"
    if missing := len(episodes) - len(values):
        return False, None, f"{metric} is missing in {missing} of {len(episodes)} episodes"
    if metric == "success_rate" or (metric == "reward" and is_binary(values)):
        # A bound on anything but success never ends a passing evaluation.
        usable = _unbroken(episodes) if sequential and metric == "success_rate" else None
        shown, passed, refuted, data = _judge_rate(values, side, value, confidence, usable)
    elif len(values) >= LEAST_FOR_A_MEAN and (interval := mean_interval(values, 2 * confidence - 1)):
        sign = 1 if side == "lower" else -1
        shown, other = interval[::sign]  # each end is one-sided at `confidence`
        passed, refuted = sign * shown >= sign * value, sign * other < sign * value
        data = f"{len(values)} episodes with a mean of {math.fsum(values) / len(values):.6g}"
    else:
        return False, None, f"confidence in {metric} needs {LEAST_FOR_A_MEAN} episodes, not {len(values)}"
    within, beyond = ("at least", "below") if side == "lower" else ("at most", "above")
    claim = f"{value:g} at {confidence * 100:g}% confidence: {data}"
    if passed:
        return True, shown, f"{metric} is {within} {claim} show {within} {shown:.4g}"
    if refuted:
        return False, shown, f"{metric} is {beyond} {claim}"
    only = f"show only {within} {shown:.4g}; more episodes may settle it"
    return False, shown, f"{metric} is not shown to be {within} {claim} {only}"


def _judge_rate(
    values: list[float], side: Side, value: float, confidence: float, sequential: int | None
) -> tuple[float, bool, bool, str]:
    # An upper bound on successes is a lower bound on failures.
    wins = [bool(success) == (side == "lower") for success in values]
    rate = _flipped(value, side)
    if sequential is not None:
        test = RateTest(rate, confidence)
        passed = test.feed(wins[:sequential]) is True
        won, n = test.successes, test.successes + test.failures
        shown = anytime_lower_bound(won, n - won, confidence)
        refuted = test.above is False
    else:
        won, n = sum(wins), len(wins)
        shown = exact_lower_bound(won, n, confidence)
        passed, refuted = shown >= rate, 1 - exact_lower_bound(n - won, n, confidence) < rate
    successes, among = won if side == "lower" else n - won, "the first " * (n < len(wins))
    data = f"{successes} success{'es' * (successes != 1)} in {among}{n} episodes"
    return _flipped(shown, side), passed, refuted, data


def settled(gate: GateSpec) -> Callable[[Mapping[str, Any]], bool]:
    """A function to feed the episodes to, in index order. It returns True once evaluation may stop.

    That is when one bound with a confidence is refuted, or all are shown. Only a rate can be settled early:
    returns have no known range, so no run of good ones rules out a rare disaster.
    """
    confident = [(name, side, bound) for name, side, bound in gate.bounds() if bound.confidence]
    tests = [
        (side, RateTest(_flipped(bound.value, side), bound.confidence))
        for name, side, bound in confident
        if name == "success_rate" and bound.confidence and gate.stop_early
    ]

    def feed(episode: Mapping[str, Any]) -> bool:
        success = episode_value(episode, "success_rate")
        if success is None:  # the bound will fail, and skipping unlabelled episodes would bias the test
            tests.clear()
        answers = [test.feed([bool(success) == (side == "lower")]) for side, test in tests]
        return False in answers or (0 < len(answers) == len(confident) and all(answers))

    return feed


def _flipped(rate: float, side: Side) -> float:
    return rate if side == "lower" else 1 - rate


def _unbroken(episodes: Sequence[Mapping[str, Any]]) -> int:
    """How many episodes come before the first gap in the indices. Those after it ended sooner than the
    missing one, so they are no fair sample."""
    return next((k for k, episode in enumerate(episodes) if episode.get("index", k) != k), len(episodes))
