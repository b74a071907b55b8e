"""A trial as people read it, in the terminal, a comparison and the report alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from rollwright.evidence.intervals import Interval
from rollwright.evidence.paired import blocks_needed
from rollwright.text import count
from rollwright.trials.spec import TrialsSpec
from rollwright.trials.standings import is_cut_short
from rollwright.trials.verdict import Difference, Trial

LABELS = {"success_rate": "success rate", "score": "score"}
MOST_REMARKS, MOST_CHARACTERS = 20, 200


def forecast(spec: TrialsSpec, most_blocks: int) -> str:
    needed = blocks_needed(spec.difference, len(spec.runs), spec.confidence)
    text = (
        f"the trial plays {'at most ' * spec.stop_early}{count(most_blocks, 'block')} of {len(spec.runs)} "
        f"episodes. Finding a difference of {spec.difference * 100:g} points in success rate takes up to "
        f"{needed.mean:,} blocks on average, and {needed.nine_in_ten:,} in 9 trials of 10"
    )
    if spec.metric == "score":
        text += "; the same difference in score takes no more"
    return text + "; raise evaluate.episodes to find it surely" * (most_blocks < needed.nine_in_ten)


def headline(trial: Trial) -> str:
    standings, spec = trial.standings, trial.spec
    if trial.sealed:
        return (
            "it is blind and has not ended, so nothing is shown. --resume goes on with it, "
            f"and `rollwright collect {trial.folder.experiment} --unblind` shows it as it stands"
        )
    after = f"in {LABELS[spec.metric]} after {count(standings.blocks, 'block')}"
    sure = f"at {spec.confidence * 100:.6g}% confidence"
    if trial.verdict == "winner":
        return f"{trial.leader} is {'better' if len(spec.runs) == 2 else 'the best'} {after}, {sure}"
    names = " and ".join(standings.playing)
    if trial.verdict == "alike":
        return f"{names} differ by less than {spec.margin * 100:g} points {after}, {sure}"
    return f"undecided between {names} {after}" + ("" if trial.ended else "; it has not ended")


def _describe(trial: Trial, difference: Difference) -> str:
    lead = "unknown" if difference.difference is None else f"{difference.difference * 100:+.1f} points"
    text = (
        f"{LABELS[difference.metric]}, {difference.run} minus {difference.other}: {lead} "
        f"{_span(difference.interval)} over {count(difference.blocks, 'block')}"
    )
    return text if difference.metric == trial.spec.metric else f"{text}; it does not decide"


def differences(trial: Trial) -> Iterator[str]:
    yield from (_describe(trial, difference) for difference in trial.differences())
    if len(trial.spec.runs) > 2:
        yield from (f"{run} was out after {count(n, 'block')}" for run, n in trial.standings.out.items())


def findings(trial: Trial) -> Iterator[str]:
    """What stands under the headline in a terminal."""
    yield from differences(trial)
    for run in trial.spec.runs:
        if failures := trial.failures(run):
            yield f"{run} failed: " + ", ".join(f"{n:,} {after_stage(stage)}" for stage, n in failures)


def after_stage(stage: str | None) -> str:
    return "before any stage" if stage is None else f"after {stage[:MOST_CHARACTERS]}"


def caveats(trial: Trial) -> Iterator[str]:
    """What a reader must know before trusting the verdict."""
    if trial.unblinded:
        yield "it was unblinded before its end"
    if broken := ", ".join(map(str, trial.broken_blocks)):
        yield f"a break of over an hour came within block {broken}"
    label = LABELS[trial.spec.metric]
    for run in trial.spec.runs:
        if voids := len(trial.voids[run]):
            yield f"{run} had {count(voids, 'void episode')}"
        if cut := sum(map(is_cut_short, trial.counted(run))):
            yield f"{run} had {count(cut, 'episode')} cut short from outside, counted as failed"
        if changed := sum("corrections" in line for line in trial.counted(run)):
            yield f"{run} had {count(changed, 'corrected label')}"
        if unknown := int(np.isnan(trial.results(run, trial.spec.metric)).sum()):
            yield f"{run} has no {label} in {count(unknown, 'episode')}, which count against any verdict"
    yield from _doubts(trial)


def _doubts(trial: Trial) -> Iterator[str]:
    """The claims that voids and stops could have made."""
    standings = trial.standings
    claims = [(trial.beaten_by(run), run, 0.0, f"its lead over {run}") for run in standings.out]
    for run, other in itertools.permutations(standings.playing if trial.verdict == "alike" else (), 2):
        claims.append((run, other, -trial.spec.margin, f"that it is about as good as {other}"))
    for run, other, least, claim in claims:
        if (interval := trial.at_worst(run, other)) and interval[0] <= least:
            yield f"had each void and stop favoured {run}, {claim} would not be shown: {_span(interval)}"


def remarks(trial: Trial) -> list[str]:
    """The operator's notes, and the reasons for voids, by block."""
    found = sorted(
        (line["block"], run, f"{'void: ' * (key != 'note')}{str(line[key])[:MOST_CHARACTERS]}")
        for run in trial.spec.runs
        for line in (*trial.voids[run], *trial.standings.lines[run].values())
        for key in ("void_reason", "note")
        if line.get(key) and type(line.get("block")) is int
    )
    shown = [f"block {block}, {run}: {text}" for block, run, text in found[:MOST_REMARKS]]
    return shown + [f"and {len(found) - len(shown):,} more notes, in the report"] * (len(found) > len(shown))


def _span(interval: Interval) -> str:
    return f"[{interval[0] * 100:+.1f}, {interval[1] * 100:+.1f}]"
