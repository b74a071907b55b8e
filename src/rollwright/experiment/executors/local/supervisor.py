"""The process that watches one run: it enforces the limits, cleans up, and writes result.json.

It runs none of the user's code and has a session of its own, so it outlives both a crash of the run and
a `kill -9` of the command, by just long enough to account for the run.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time

from rollwright.errors import RollwrightError
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.attempt import become_worker
from rollwright.experiment.executors.interface import Order
from rollwright.experiment.executors.local.channel import Channel, wait_for_any
from rollwright.experiment.executors.local.endings import final_ending
from rollwright.experiment.executors.local.timeouts import Cause, Limits
from rollwright.experiment.executors.result import Account, Ending, news_to_json
from rollwright.files import WriteError
from rollwright.results.records import remove_drafts

INTERIM_S = 15.0
_UNFINISHED = Ending("interrupted", "unfinished: it is still running, or its machine went down")


def keep(command: Channel) -> None:
    """Take one order from `command` and see it through."""
    os.setsid()
    command.send({"keeper": os.getpid()})
    if messages := command.receive(wait=True):
        _Keeper(Order.from_json(messages[0]), command, messages[1:]).run()


class _Keeper:
    def __init__(self, order: Order, command: Channel, requests: list[dict]) -> None:
        self._order, self._command = order, command
        self._account = Account(order)
        self._interrupted = any("stop" in request for request in requests)
        self._hurried = False
        self._wakeups, self._waker = socket.socketpair()
        self._wakeups.setblocking(False)
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        descendants.adopt_orphans()

    def run(self) -> None:
        account = self._account
        while True:
            ending, crashed = self._attempt()
            if ending.error or ending.warning:
                account.note(f"{ending.status}: {ending.error or ending.warning}")
            spent = len(account.retried) >= self._order.job.spec.retries
            if not crashed or spent or account.may_have_moved or self._interrupted:
                break
            account.retried.append(ending.error or "")
            account.ending, account.built = None, False
            account.note(f"retry {len(account.retried)} of {self._order.job.spec.retries}")
        remove_drafts(self._order.path.rglob(".*"))  # a run that is killed as it closes is never resumed
        self._command.send(news_to_json(account.settle(ending)))

    def _on_sigterm(self, *_: object) -> None:
        self._interrupted = True

    def _attempt(self) -> tuple[Ending, bool]:
        """Return how it ended, and whether in a way that another try might not."""
        try:
            pid, reports = self._fork()
        except RollwrightError as error:
            return Ending("failed", str(error)), False
        spec = self._order.job.spec
        limits = Limits(spec, time.monotonic(), robot=spec.env.remote is not None)
        exit_code, killed = self._nan_check(pid, reports, limits)
        self._listen(reports, limits)
        reports.close()
        if _has_children():
            descendants.end_descendants(os.getpid())
        ending = final_ending(self._account.ending, limits, exit_code, killed, self._command.ended)
        return ending, ending.status != "completed" and ending.fault is None and (
            limits.cause == "startup" or ending.status == "failed"
        )

    def _fork(self) -> tuple[int, Channel]:
        folder = self._order.folder
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            log = os.open(folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError as error:
            raise WriteError(folder.log, error) from error
        ours, theirs = Channel.pair()
        # Until the worker has its own handler, a SIGTERM would run ours.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            pid = os.fork()
        except OSError as error:
            raise RollwrightError(f"cannot start a process: {error.strerror}") from error
        if pid == 0:
            signal.set_wakeup_fd(-1)
            for inherited in (ours, self._command, self._wakeups, self._waker):
                inherited.close()
            become_worker(self._order, theirs, log)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        theirs.close()
        os.close(log)
        return pid, ours

    def _nan_check(self, pid: int, reports: Channel, limits: Limits) -> tuple[int, bool]:
        """Wait for the worker to end. Return its exit code, and whether we killed it."""
        killed, interim_at = False, time.monotonic() + INTERIM_S
        while (exit_code := _reap(pid)) is None:
            self._listen(reports, limits)
            now = time.monotonic()
            cause = "interrupt" if self._interrupted and not limits.cause else limits.overdue(now)
            if cause:
                self._ask_to_stop(pid, limits, cause)
            if not killed and (self._command.ended or limits.must_kill(now)):
                os.kill(pid, signal.SIGKILL)
                killed = True
            if now >= interim_at:
                self._account.settle(_UNFINISHED)
                interim_at = now + INTERIM_S
            wait_for_any([reports, self._command, Channel(self._wakeups)], 0.1)
            with contextlib.suppress(BlockingIOError):
                self._wakeups.recv(4096)
        return exit_code, killed

    def _listen(self, reports: Channel, limits: Limits) -> None:
        for request in self._command.receive():
            self._interrupted = True
            self._hurried |= request["stop"] == "hurry"
        self._interrupted |= self._command.ended
        for message in reports.receive():
            limits.answered |= "stopping" in message
            if news := self._account.hear(message):
                self._command.offer(news_to_json(news))
        limits.hurried, limits.built = self._hurried, self._account.built
        limits.robot |= self._account.tally.get("on_hardware", False)
        if self._account.ending:
            limits.closing_at = min(limits.closing_at, time.monotonic())

    def _ask_to_stop(self, pid: int, limits: Limits, cause: Cause) -> None:
        limits.cause, limits.asked_at = cause, time.monotonic()
        if cause != "interrupt":
            self._account.note("out of time; its threads were here:")
            os.kill(pid, signal.SIGUSR1)
        os.kill(pid, signal.SIGTERM)


def _reap(worker: int) -> int | None:
    """Collect every child that has ended, adopted ones too. Return the worker's exit code once it has."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == worker:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            return None


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return not descendants.CAN_ADOPT
    return True
