"""Bounds with a confidence on an evaluation that got more episodes or seeds after its verdict was seen.

A fixed test that is repeated until it passes would in the end pass anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollwright.evidence.intervals import is_binary
from rollwright.evidence.looks import risk_left
from rollwright.files import FORMAT_VERSION, write_json
from rollwright.gate.confidence import LEAST_FOR_A_MEAN, Claim, episode_value, judge_confident
from rollwright.gate.spec import Bound, GateSpec, Side
from rollwright.results.folder import RunFolder
from rollwright.results.records import DamagedError, read_record

_LEAST_RISK = 1e-12  # a confidence must be below 1


class Look(NamedTuple):
    """An earlier verdict on the first so many episodes."""

    episodes: int
    sequential: bool
    """Whether the gate had `stop_early`."""


def looks_file(folder: RunFolder) -> Path:
    return folder.path / "looks.json"


def read_looks(folder: RunFolder) -> list[Look]:
    """The earliest first."""
    if (record := read_record(looks_file(folder))) is None:
        return []
    try:
        return [Look(int(look["episodes"]), bool(look["sequential"])) for look in record["looks"]]
    except (KeyError, TypeError, ValueError):
        raise DamagedError(looks_file(folder), "it does not list looks with their episodes") from None


def read_seed_looks(folder: RunFolder) -> list[tuple[int, ...]]:
    """The run's seeds at each earlier verdict on their mean, the earliest first."""
    try:
        return [tuple(map(int, seeds)) for seeds in (read_record(looks_file(folder)) or {}).get("seeds", ())]
    except (TypeError, ValueError):
        raise DamagedError(looks_file(folder), "its seeds are no lists of numbers") from None


def add_look(folder: RunFolder, look: Look) -> None:
    _write(folder, [*read_looks(folder), look], read_seed_looks(folder))


def add_seed_look(folder: RunFolder, seeds: Sequence[int]) -> None:
    _write(folder, read_looks(folder), [*read_seed_looks(folder), tuple(seeds)])


def _write(folder: RunFolder, looks: Sequence[Look], seeds: Sequence[tuple[int, ...]]) -> None:
    record = {"looks": [look._asdict() for look in dict.fromkeys(looks)], "seeds": list(dict.fromkeys(seeds))}
    write_json(looks_file(folder), {"format_version": FORMAT_VERSION, **record})


def judge_after_looks(
    looks: Sequence[Look],
    played: Sequence[dict[str, Any]],
    claim: Claim,
    sequential: bool,
    slots: int = 1,
    copied: Any = None,
) -> tuple[bool, float | None, str]:
    """As `judge_confident`, but so that all the looks together keep its error rate."""

    def judge(count: int, claim: Claim = claim, betting: bool = False) -> tuple[bool, float | None, str]:
        return judge_confident(played[:count], claim, betting, slots, copied)

    metric, side, value, confidence, limits = claim
    total, is_success = len(played), metric == "success_rate"
    if not looks or (not is_success and (limits or metric == "score")):  # a range means the betting bound
        return judge(total, betting=sequential)
    if is_success and looks[0].sequential:
        return judge(total, betting=True)
    values = [episode_value(episode, metric) or 0 for episode in played]
    is_rate = is_success or (metric == "reward" and is_binary(values))
    first = next((n for n, _ in looks if is_rate or n >= LEAST_FOR_A_MEAN), total)
    whole = judge(total)
    if whole[1] is None or (first >= total and not is_rate):
        return whole
    passed_first, shown_first, _ = judge(first)
    if passed_first and first <= total and (whole[0] or not is_rate):
        return whole
    if is_rate:
        level = _later_confidence(first, side, value, confidence)
        passed, shown, message = judge(total, claim._replace(confidence=level, limits=(0, 1)), betting=True)
        why = f"the verdict on the first {first} episodes spent part of the risk of {1 - confidence:.3g}"
        return passed, shown, f"{message} ({why})"
    return (
        False,
        shown_first,
        f"{metric} was not shown to meet {value:g} by the first {first} episodes, and Student's bound allows "
        "only one look. For more episodes to settle a bound, give it `range: [low, high]` from the start",
    )


def gate_after_looks(gate: GateSpec, looks: Sequence[Look]) -> GateSpec:
    """The gate by which `stop_early` must now go."""
    if not looks or looks[0].sequential:
        return gate

    def raised(bounds: dict[str, Bound], side: Side) -> dict[str, Bound]:
        if not ((bound := bounds.get("success_rate")) and bound.confidence):
            return bounds
        level = _later_confidence(looks[0].episodes, side, bound.value, bound.confidence)
        return {**bounds, "success_rate": bound.model_copy(update={"confidence": level})}

    lower, upper = raised(gate.lower_thresholds, "lower"), raised(gate.upper_thresholds, "upper")
    return gate.model_copy(update={"lower_thresholds": lower, "upper_thresholds": upper})


def _later_confidence(first: int, side: Side, value: float, confidence: float) -> float:
    return 1 - max(risk_left(first, value if side == "lower" else 1 - value, confidence), _LEAST_RISK)
