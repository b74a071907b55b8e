"""`rollwright.run`."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollwright.api.caller import Caller, OnStats
from rollwright.api.results import Results
from rollwright.api.source import Experiment, Overrides, plan_of
from rollwright.cli.progress import PlainProgress
from rollwright.cli.summary import print_files
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.listener import Listener
from rollwright.experiment.outcome import Outcome
from rollwright.experiment.runner import Options, run_experiment
from rollwright.imports import lending

_in_process = threading.Lock()
_this_thread = threading.local()
_KEYWORDS = {
    "--resume": "resume=True",
    "--in-process": "in_process=True",
    **{f"--{name}": f"`{name}`" for name in ("out", "jobs", "only", "ray")},
}
_FLAG = re.compile(rf"(?<!\S)({'|'.join(_KEYWORDS)})(?![\w/-])")


def run(
    experiment: Experiment,
    overrides: Overrides | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    on_stats: OnStats | None = None,
    resume: bool = False,
    jobs: int | None = None,
    only: str | Sequence[str] | None = None,
    ray: str | None = None,
    trace: bool = False,
    in_process: bool = False,
    report: bool = True,
    verbose: bool = False,
    progress: bool = False,
    stop: threading.Event | None = None,
) -> Results:
    """Train, evaluate, time and gate the runs of an experiment file, or of a dict with its keys.

    `overrides` maps dotted keys to values. The keywords are the flags of `rollwright run`, and:

    - `on_stats(name, seed, step, values)` is called in this thread at each report, while that run waits.
      `False` ends the run's training, and it is evaluated. An exception stops all runs, and comes out here.
    - `progress` prints what the command prints.
    - `stop`, once another thread sets it, stops the runs as Ctrl+C does. Their results are returned.

    A run or a gate that fails is in the results. A wrong call or file raises UsageError.
    """
    if on_stats is not None and (not callable(on_stats) or inspect.iscoroutinefunction(on_stats)):
        raise UsageError(
            f"on_stats must be a plain function of (name, seed, step, values), got {on_stats!r:.100}"
        )
    plan, callables = plan_of(experiment, {} if overrides is None else overrides, in_process)
    with _naming_keywords():
        options = Options(
            out=Path(os.path.expanduser(out or Path("results", plan.name))).absolute(),
            resume=resume,
            jobs=jobs,
            only=[only] if isinstance(only, str) else list(only or ()),
            ray=ray,
            trace=trace,
            in_process=in_process,
            report=report,
            import_paths=[os.path.abspath(path) for path in sys.path],
        )
        printing, stopping = progress or verbose, Stop()
        caller = Caller(
            PlainProgress(verbose, stopping) if printing else Listener(), stopping, on_stats, stop
        )
        with _alone_in_process(callables) if in_process else contextlib.nullcontext(), caller:
            if resume and callables:
                caller.on_message(
                    f"warning: only the names of {', '.join(callables)} are stored, so a change to them goes "
                    "unnoticed. What earlier calls stored is kept"
                )
            outcome = run_experiment(plan, options, caller, stopping)
            if printing:
                print_files(outcome)
        _raise_what_ended_it(outcome, caller)
    return Results(outcome, caller.warnings)


@contextlib.contextmanager
def _naming_keywords() -> Iterator[None]:
    """The runner's errors name the command's flags."""
    try:
        yield
    except RollwrightError as error:
        if error.args == (message := str(error),):
            error.args = (_FLAG.sub(lambda flag: _KEYWORDS[flag[0]], message),)
        raise


@contextlib.contextmanager
def _alone_in_process(callables: Mapping[str, Any]) -> Iterator[None]:
    """Timers and the global random generators are the process's, so threads take turns."""
    if getattr(_this_thread, "is_running", False):
        raise UsageError(
            "a run in this process can't start another in it; leave out in_process for one of them"
        )
    with _in_process, lending(callables):
        _this_thread.is_running = True
        try:
            yield
        finally:
            _this_thread.is_running = False


def _raise_what_ended_it(outcome: Outcome, caller: Caller) -> None:
    """By now the runs have saved their work, and the caller has its signal handlers back."""
    number, error = caller.stop.signal, caller.error
    if number in (signal.SIGTERM, signal.SIGHUP):
        signal.raise_signal(number)
        return
    if number or (outcome.interrupted and not caller.stop.level):
        error = KeyboardInterrupt(f"the runs in {outcome.path} have stopped; resume=True continues them")
    if error:
        for run in outcome.runs:
            if run.result and run.result.get("on_hardware"):  # such as an arm that could not be parked
                for text in run.result.get("warnings") or ():
                    error.add_note(f"{run.key}: warning: {text}")
        raise error
    if outcome.mistakes:
        raise UsageError("\n".join(dict.fromkeys(map(str, outcome.mistakes))))
