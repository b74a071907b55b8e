"""The status and the cause of a run, from what it reported and how its process ended."""

from __future__ import annotations

import signal
from dataclasses import replace

from rollwright.experiment.executors.local.timeouts import Timeouts
from rollwright.experiment.executors.result import Ending


def final_ending(
    reported: Ending | None, timeouts: Timeouts, exit_code: int, killed: bool, command_lost: bool
) -> Ending:
    """`exit_code` is negative for a signal. `killed` says that the signal was ours."""
    if reported and reported.status == "completed":
        if exit_code == 0:
            return reported
        how = "was killed before it had exited" if killed else describe_exit(exit_code)
        if killed and not command_lost and not timeouts.hurried:
            how = "hung while closing, and was killed"
        return replace(reported, warning=f"the work is done and stored, but the process then {how}")
    if timeouts.cause == "timeout":
        return Ending("timed_out", f"ran past timeout_s ({timeouts.spec.timeout_s:g} s)")
    if timeouts.cause == "startup":
        waited = f"startup_timeout_s ({timeouts.spec.startup_timeout_s:g} s)"
        return Ending("timed_out", f"hung at start-up: its env and policy were not built within {waited}")
    if reported:
        return reported
    if command_lost:
        return Ending("interrupted", "the command was killed")
    if timeouts.cause == "interrupt":
        return Ending("interrupted", "interrupted, and ended before it could save")
    return Ending("failed", f"the process {describe_exit(exit_code)}")


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, most often because the machine or the job ran out of memory"
    names = {number.value: number.name for number in signal.Signals}
    name, meaning = names.get(-exit_code, f"signal {-exit_code}"), signal.strsignal(-exit_code)
    return f"crashed with {name}" + (f" ({meaning.lower()})" if meaning else "")
