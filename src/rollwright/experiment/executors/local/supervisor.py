"""The process that watches one run: it enforces its timeouts, cleans up, and writes result.json.

It runs none of the user's code and has a session of its own, so it outlives both a crash of the run and
a `kill -9` of the command, by just long enough to store the run's result.
"""

from __future__ import annotations

import os
import signal
import sys
import time

import psutil

from rollwright.errors import RollwrightError
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.interface import Report, RunRequest
from rollwright.experiment.executors.local.channel import Channel, wait_for_any
from rollwright.experiment.executors.local.endings import final_ending
from rollwright.experiment.executors.local.timeouts import Cause, Timeouts
from rollwright.experiment.executors.local.worker import become_worker
from rollwright.experiment.executors.result import Ending, PendingResult, event_to_json
from rollwright.files import writing
from rollwright.results.records import remove_drafts

POLL_S = 0.1
EXITING_POLL_S = 0.002  # a process's channel ends just before it does


def supervise(command: Channel) -> None:
    """Take one request from `command` and see it through."""
    os.setsid()
    command.send({"supervisor": os.getpid()})
    if messages := command.receive(wait=True):
        sys.path += [path for path in messages[0]["import_paths"] if path not in sys.path]
        _Supervisor(
            RunRequest.from_json(messages[0]["request"]), command, messages[0]["pid"], messages[1:]
        ).run()


class _Supervisor:
    def __init__(self, request: RunRequest, command: Channel, command_pid: int, stops: list[dict]) -> None:
        self._request, self._command, self._command_pid = request, command, command_pid
        self._result = PendingResult(request)
        self._interrupted = bool(stops)
        self._hurried = False
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, as in the forkserver, it hides exit codes
        signal.signal(signal.SIGTERM, self._on_sigterm)
        descendants.adopt_orphans()

    def run(self) -> None:
        result = self._result
        while True:
            ending, crashed = self._attempt()
            if cause := ending.error or ending.warning:
                result.note(cause if cause.startswith(ending.status) else f"{ending.status}: {cause}")
            spent = len(result.retried) >= self._request.config.spec.retries
            if not crashed or spent or result.may_have_moved or self._interrupted:
                break
            result.retried.append(ending.error or "")
            result.ending, result.built = None, False
            result.note(f"retry {len(result.retried)} of {self._request.config.spec.retries}")
        remove_drafts(self._request.path.rglob(".*"))  # a run that is killed as it closes is never resumed
        self._command.send(event_to_json(result.settle(ending)))

    def _on_sigterm(self, *_: object) -> None:
        self._interrupted = True

    def _attempt(self) -> tuple[Ending, bool]:
        """Return how it ended, and whether in a way that another try might not."""
        try:
            pid, reports = self._fork()
        except RollwrightError as error:
            return Ending("failed", str(error)), False
        spec = self._request.config.spec
        timeouts = Timeouts(spec, time.monotonic(), robot=bool(spec.remotes))
        exit_code, killed = self._watch(pid, reports, timeouts)
        self._listen(reports, timeouts)
        reports.close()
        if _has_children():
            descendants.end_descendants(os.getpid())
        ending = final_ending(self._result.ending, timeouts, exit_code, killed, self._command.ended)
        hung_at_startup = ending.status == "timed_out" and timeouts.cause == "startup"
        return ending, hung_at_startup or (ending.status == "failed" and ending.fault is None)

    def _fork(self) -> tuple[int, Channel]:
        folder = self._request.folder
        with writing(folder.log):
            folder.path.mkdir(parents=True, exist_ok=True)
            log = os.open(folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        ours, theirs = Channel.pair()
        # Until the worker has its own handler, a SIGTERM would run ours.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            pid = os.fork()
        except OSError as error:
            raise RollwrightError(f"cannot start a process: {error.strerror}") from error
        if pid == 0:
            ours.close()
            self._command.close()
            become_worker(self._request, theirs, log)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        theirs.close()
        os.close(log)
        return pid, ours

    def _watch(self, pid: int, reports: Channel, timeouts: Timeouts) -> tuple[int, bool]:
        """Wait for the worker to end. Return its exit code, and whether we killed it."""
        killed = False
        while (exit_code := _reap(pid)) is None:
            self._listen(reports, timeouts)
            now = time.monotonic()
            cause = "interrupt" if self._interrupted and not timeouts.cause else timeouts.overdue(now)
            if cause:
                self._ask_to_stop(pid, timeouts, cause)
            if not killed and (self._command.ended or timeouts.must_kill(now)):
                os.kill(pid, signal.SIGKILL)
                killed = True
            self._result.write_interim_if_due()
            wait_for_any([reports, self._command], EXITING_POLL_S if reports.ended else POLL_S)
        return exit_code, killed

    def _listen(self, reports: Channel, timeouts: Timeouts) -> None:
        for message in self._command.receive():
            if "ticket" in message:
                reports.send(message)
            else:
                self._interrupted = True
                self._hurried |= message["stop"] == "hurry"
        self._interrupted |= self._command.ended
        if timeouts.robot and not self._interrupted and _is_suspended(self._command_pid):
            self._result.note("the command was suspended, so nobody may be watching the robot")
            self._interrupted = True
        for message in reports.receive():
            timeouts.answered |= "stopping" in message
            if isinstance(event := self._result.hear(message), Report):
                self._command.send(event_to_json(event))
            elif event:
                self._command.offer(event_to_json(event))
        timeouts.hurried, timeouts.built = self._hurried, self._result.built
        timeouts.robot |= self._result.tally.get("on_hardware", False)
        if self._result.ending:
            timeouts.closing_at = min(timeouts.closing_at, time.monotonic())

    def _ask_to_stop(self, pid: int, timeouts: Timeouts, cause: Cause) -> None:
        timeouts.cause, timeouts.asked_at = cause, time.monotonic()
        if cause != "interrupt":
            self._result.note("out of time; its threads were here:")
            os.kill(pid, signal.SIGUSR1)
        os.kill(pid, signal.SIGTERM)


def _is_suspended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:  # its channel tells when it has gone
        return False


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
