"""The process that holds a run's code: its log, its signals and its warnings."""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rollwright import timing
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.attempt import MAX_NOTICE_LENGTH, RunAttempt
from rollwright.experiment.executors.interface import Message, RunRequest
from rollwright.experiment.executors.local.channel import Channel
from rollwright.timing.tree import format_tree


def become_worker(request: RunRequest, supervisor: Channel, log: int) -> NoReturn:
    """Turn a fresh fork into the run's process. It exits as Python does, so users' atexit hooks run."""
    descendants.die_with_parent()
    os.setpgid(0, 0)  # a simulator that signals its own group misses the supervisor
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    with contextlib.suppress(OSError):  # short of memory, the kernel should pick a run over the command
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    np.random.seed()  # or every run would draw the forkserver's numbers

    def send(message: Message) -> None:
        if "versions" in message:  # at each change of phase, as some simulators install their own handler
            signal.signal(signal.SIGTERM, attempt.interrupt)
        supervisor.send(message)

    def answer_to(ticket: str) -> bool:
        while answers := supervisor.receive(wait=True):
            for answer in answers:
                if answer["ticket"] == ticket:
                    return bool(answer["go_on"])
        raise KeyboardInterrupt  # the supervisor is gone

    attempt = RunAttempt(request, send, answer_to, _log)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, attempt.interrupt)
    os.register_at_fork(after_in_child=_default_signals)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    _route_messages(supervisor, robot=bool(request.config.spec.remotes))
    attempt.run()
    if not request.check_only:
        _log(format_tree(timing.snapshot()))
    sys.exit(0)


def _log(text: str) -> None:
    with contextlib.suppress(OSError):  # a full disk
        print(text, file=sys.stderr)


def _route_messages(supervisor: Channel, robot: bool) -> None:
    ours, to_log = logging.getLogger("rollwright"), logging.StreamHandler()
    to_log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    ours.setLevel(logging.INFO)
    ours.handlers, ours.propagate = [to_log], False
    show = warnings.showwarning

    def show_and_tell(message: Warning | str, *details: Any, **named: Any) -> None:
        show(message, *details, **named)
        supervisor.send({"notice": str(message)[:MAX_NOTICE_LENGTH]})

    if robot:  # its client warns, for one, when the arm could not be parked
        warnings.showwarning = show_and_tell


def _default_signals() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
