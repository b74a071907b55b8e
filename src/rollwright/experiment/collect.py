"""The one merge that ends local, Ray and collected experiments."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Set
from pathlib import Path

from rollwright.cli.printing import say
from rollwright.cli.summary import print_summary
from rollwright.gate.own import gate_experiment, judge_run
from rollwright.results.experiment import PLAN_FILE, ExperimentResults, is_experiment, read_experiment
from rollwright.results.locks import taking_turns
from rollwright.results.merge import merge_timings
from rollwright.results.records import remove_drafts


def collect(path: Path) -> bool:
    """Rebuild the merged files from the run folders. Return whether every planned run passed."""
    if is_experiment(path) and not (path / PLAN_FILE).exists():
        _plan_again(path)
    planned = {run.folder.path for run in read_experiment(path).runs}
    if strays := sorted(set(path.glob("runs/*/seed-*")) - planned):
        more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        say(f"note: left out, as the experiment plans no such run: {strays[0]}{more}", sys.stderr)
    return conclude(path, None)


def conclude(path: Path, only: Set[str] | None) -> bool:
    """Merge, print the table, and return whether the runs passed: all that were planned, or just `only`."""
    with taking_turns(path):
        experiment = read_experiment(path)
        remove_drafts(path.iterdir())
        runs = [run for run in experiment.runs if only is None or run.key in only]
        # If each of a thousand --only commands merged them all, the merging would outlast the work.
        merging = only is None or (path / "kpi.json").exists() or all(run.result for run in experiment.runs)
        verdicts = gate_experiment(path).jobs if merging else [judge_run(run) for run in runs]
        reasons = {job.name: [] if job.passed else list(job.reasons) or ["failed"] for job in verdicts}
        print_summary(runs, reasons)
        failed = sum(bool(reasons[run.key]) for run in runs)
        verdict = f"FAILED: {failed} of {len(runs)} did not pass"
        if not failed:
            verdict = f"passed: {len(runs)} of {len(runs)}"
        if others := len(experiment.runs) - len(runs):
            verdict += f" (--only leaves out {others:,} more)"
        say(f"\n{experiment.name} {verdict}", sys.stdout)
        if merging:
            say(f"files in {path}: {', '.join(_merge(experiment))}", sys.stdout)
        else:
            say(f"files in {path / 'runs'}; to merge the runs so far: rollwright collect {path}", sys.stdout)
    return not failed


def withdraw_verdict(path: Path) -> None:
    """Before runs are redone: if the command is killed, no earlier pass may stand for them."""
    with taking_turns(path):
        if (path / "kpi.json").exists():
            gate_experiment(path)
        (path / "report.html").unlink(missing_ok=True)


def load_ahead() -> None:
    """Import what the merge will need, at a time when a core is idle."""
    if _can_report():
        for module in ("rollwright.report.page", "jinja2", "scipy.special"):
            importlib.import_module(module)


def _can_report() -> bool:
    return all(importlib.util.find_spec(library) for library in ("jinja2", "plotly"))


def _merge(experiment: ExperimentResults) -> list[str]:
    """Write what the gate has not, and return the names of all the files."""
    merge_timings(experiment)
    files = ["kpi.json", "junit.xml", "timings.json"]
    if _can_report():
        from rollwright.report.page import write_report

        files.append(write_report(experiment.path, experiment.path / "report.html").name)
    return [*files, "runs/"]


def _plan_again(path: Path) -> None:
    from rollwright.experiment.file.plan import read_experiment_file
    from rollwright.experiment.output.folder import COPY_FILE, record_plan

    if (path / COPY_FILE).is_file():
        record_plan(path, read_experiment_file(path / COPY_FILE))
    else:
        say(f"note: without {PLAN_FILE} or {COPY_FILE}, a run that is missing goes unnoticed", sys.stderr)
