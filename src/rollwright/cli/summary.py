"""The table that ends `run` and `collect`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rollwright.cli.printing import format_number, format_time, say, write
from rollwright.experiment.outcome import Outcome
from rollwright.policies.adapters.replay.drift import drift_in_words
from rollwright.results.experiment import RunResults
from rollwright.text import printable
from rollwright.trials import wording

_HEADINGS = (
    "run",
    "seed",
    "status",
    "reward [95%]",
    "success [95%]",
    "score [95%]",
    "steps/s",
    "time",
    "gate",
)
_RIG = {
    "control_rate_hz": "{:.1f} Hz",
    "longest_gap_s": "longest gap {:.3f} s",
    "idle_share": "idle {:.1%}",
    "clamped_share": "clamped {:.1%}",
}
_MOST_SLOTS = 50


def print_summary(outcome: Outcome) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    runs, failures = outcome.runs, outcome.failures
    rows = [_cells(run, _word(outcome, run.key)) for run in runs]
    used = [n for n in range(len(_HEADINGS)) if any(row[n] != "-" for row in rows)]
    table = Table(box=None, pad_edge=False)
    for n in used:
        table.add_column(Text(_HEADINGS[n]), overflow="fold", justify="left" if n in (0, 2, 8) else "right")
    styles = {"passed": "green", "FAILED": "bold red"}
    for row in rows:
        table.add_row(*(Text(printable(row[n]), styles.get(row[n], "") if n == 8 else "") for n in used))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    write(captured.get(), sys.stdout)
    for run in runs:
        for line in (*_explanations(run, failures.get(run.key, ())), *_findings(run.result or {})):
            say(f"{run.key}: {line}", sys.stdout)
    for line in outcome.warnings:
        say(line, sys.stdout)
    for trial in outcome.trials:
        say(f"\ntrial of seed {trial.seed}: {wording.headline(trial)}", sys.stdout)
        doubts = [f"warning: {caveat}" for caveat in wording.caveats(trial)]
        for line in (*wording.findings(trial), *doubts, *wording.remarks(trial)):
            say(f"  {printable(line)}", sys.stdout)
    verdict = f"FAILED: {len(failures)} of {len(runs)} did not pass"
    if len(outcome.ungated) == len(runs):
        verdict = f"completed: {len(runs)} of {len(runs)}; with no gate, nothing was judged"
    elif outcome.passed:
        verdict = f"passed: {len(runs)} of {len(runs)}"
        verdict += f", but {len(outcome.ungated)} had no gate" if outcome.ungated else ""
    if outcome.left_out:
        verdict += f" (--only leaves out {outcome.left_out:,} more)"
    say(f"\n{outcome.name} {verdict}", sys.stdout)


def print_files(outcome: Outcome) -> None:
    path = outcome.path
    if outcome.merged:
        say(f"files in {path}: {', '.join(outcome.merged)}, runs/", sys.stdout)
    elif outcome.runs:
        say(f"files in {path / 'runs'}; to merge the runs so far: rollwright collect {path}", sys.stdout)


def _word(outcome: Outcome, key: str) -> str:
    return "FAILED" if key in outcome.failures else "no gate" if key in outcome.ungated else "passed"


def _cells(run: RunResults, verdict: str) -> tuple[str, ...]:
    if run.result is None:
        return (
            run.name,
            str(run.seed),
            "damaged" if run.damage and not run.sealed else "not finished",
            *"-----",
            verdict,
        )
    result, rate = run.result, run.result["metrics"].get("steps_per_second")
    return (
        run.name,
        str(run.seed),
        result["status"],
        _estimate(result, "reward"),
        _estimate(result, "success_rate"),
        _estimate(result, "score"),
        "-" if rate is None else format_number(rate),
        "-" if result.get("duration_s") is None else _duration(result["duration_s"]),
        verdict,
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else format_time(seconds)


def _estimate(result: dict[str, Any], metric: str) -> str:
    value, interval = result["metrics"].get(metric), result.get("intervals", {}).get(metric)
    if value is None:
        return "-"
    show = (lambda share: f"{share:.1%}") if metric == "success_rate" else format_number
    return show(value) + (f" [{show(interval[0])}, {show(interval[1])}]" if interval else "")


def _explanations(run: RunResults, reasons: Sequence[str]) -> list[str]:
    if run.result is None or run.completed:
        result = run.result or {}
        failed = result.get("metrics", {}).get("scores_failed")
        notes = (
            result.get("warning"),
            failed and f"{failed} of the scores failed, so their rewards are missing",
        )
        drift = (
            drift_in_words(run.folder.read_episodes()) if "replay_drift" in result.get("metrics", ()) else ()
        )
        return [*reasons, *filter(None, notes), *drift]
    log = f" (see {run.folder.log})" if run.result.get("log_tail") else ""
    return [f"{run.result.get('error') or run.result['status']}{log}"]


def _findings(result: dict[str, Any]) -> Iterator[str]:
    """What a reader must know beside the row: the rig's part in it, each task's score, and the warnings."""
    metrics = result.get("metrics", {})
    if rig := [form.format(metrics[name]) for name, form in _RIG.items() if metrics.get(name) is not None]:
        yield f"the robot: {', '.join(rig)}"
    if hand := list(_hands_part(result)):
        yield f"a hand {'; it '.join(hand)}"
    slots = result.get("slots", ())
    for row in slots[:_MOST_SLOTS]:
        shown = {
            "reward": _estimate({"metrics": row}, "reward"),
            "success": _estimate({"metrics": row}, "success_rate"),
        }
        scores = "".join(f", {name} {text}" for name, text in shown.items() if text != "-")
        yield f"env {row['slot']}: {row['episodes']} episodes{scores}"
    if len(slots) > _MOST_SLOTS:
        yield f"and {len(slots) - _MOST_SLOTS:,} more envs, in result.json"
    yield from (f"warning: {text}" for text in result.get("warnings", ()))


def _hands_part(result: dict[str, Any]) -> Iterator[str]:
    metrics = result.get("metrics", {})
    if steps := metrics.get("human_steps"):
        yield f"acted in {steps:,} of {result['steps']:,} {'training ' * bool(result.get('trained'))}steps"
    if helped := metrics.get("assisted_episodes"):
        rate = metrics.get("assisted_success_rate")
        done = "" if rate is None else f" (success with its help: {rate:.1%})"
        yield f"helped in {helped:,} of {result['episodes']:,} episodes, which count as failures{done}"
