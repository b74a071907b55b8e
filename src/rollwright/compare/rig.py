"""What a robot or its operator did to a run, which is neither the policy's merit nor its fault."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any

from rollwright.compare.runs import Run, Seed, usable_number
from rollwright.compare.wording import listed
from rollwright.gate.confidence import CUT_SHORT
from rollwright.text import count
from rollwright.trials.standings import is_cut_short

SAME_RATE = 0.05


def without_score_if_cut(episode: dict[str, Any]) -> dict[str, Any]:
    """A robot's episode. Older folders hold the reward up to the cut, and 0 beats any negative return."""
    return episode | {"reward": None, "success": False} if episode.get("end_reason") in CUT_SHORT else episode


def cut_episodes(run: Run) -> str | None:
    """In words, if there are any."""
    episodes = run.episodes
    causes = Counter(episode["end_reason"] for episode in episodes if is_cut_short(episode))
    if not causes:
        return None
    why = ", ".join(f"{n:,} {cause}" for cause, n in causes.most_common())
    return f"{causes.total():,} of {count(len(episodes), 'episode')} cut short from outside ({why})"


def interruptions(seeds: Iterable[Seed]) -> list[tuple[str, int]]:
    """Each cause with its text, and how often it happened; the commonest first."""
    found: Counter[str] = Counter()
    for seed in seeds:
        for entry in seed.records("interruptions"):
            words = [str(entry[key]) for key in ("cause", "text") if entry.get(key)]
            found[": ".join(words) or "unknown"] += max(int(usable_number(entry.get("count")) or 1), 1)
    return found.most_common()


def rig_warnings(baseline: Run, candidate: Run) -> list[str]:
    warnings = []
    for side, run in (("baseline", baseline), ("candidate", candidate)):
        if found := interruptions(run.seeds):
            causes = listed([f"{cause[:200]} ({n:,})" for cause, n in found])
            warnings.append(f"the {side} had {count(sum(n for _, n in found), 'interruption')}: {causes}")
        elif cut := cut_episodes(run):
            warnings.append(f"the {side} had {cut}")
    old, new = _control_rates(baseline), _control_rates(candidate)
    if old and new and not math.isclose(min(old + new), max(old + new), rel_tol=SAME_RATE):
        warnings.append(
            f"the control rate was {_rates(old)} in the baseline and {_rates(new)} in the candidate"
        )
    warnings = [f"the rig may explain a difference: {warning}" for warning in warnings]
    for side, run in (("baseline", baseline), ("candidate", candidate)):
        warnings += [f"a hand may explain a difference: in the {side} it {did}" for did in help_given(run)]
    return warnings


def help_given(run: Run) -> Iterator[str]:
    if helped := sum("assisted_success" in episode for episode in run.episodes):
        episodes = count(len(run.episodes), "episode")
        yield f"helped in {helped:,} of {episodes}, which count as failures, with returns partly its own"
    if run.trained and (steps := sum(seed.metric("human_steps") or 0 for seed in run.completed)):
        yield f"acted in {count(int(steps), 'step')} of training"


def _control_rates(run: Run) -> list[float]:
    return [rate for seed in run.completed if (rate := seed.metric("control_rate_hz")) is not None]


def _rates(rates: list[float]) -> str:
    alike = math.isclose(min(rates), max(rates), rel_tol=SAME_RATE)
    return f"{median(rates):.3g} Hz" if alike else f"{min(rates):.3g} to {max(rates):.3g} Hz"
