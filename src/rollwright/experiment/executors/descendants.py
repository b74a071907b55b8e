"""Ending everything that a run started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from pathlib import PurePath

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36  # <linux/prctl.h>
CAN_ADOPT = sys.platform == "linux"
_ASK_S, _GIVE_UP_S = 1.0, 10.0  # a process stuck in the kernel ignores even SIGKILL


def adopt_orphans() -> None:
    """Become the parent of descendants whose parent dies, so that not even a daemon gets away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_descendants(supervisor: int) -> None:
    """End what is below `supervisor`, or in its session: SIGTERM, and SIGKILL a second later.

    A robot server gets the SIGTERM alone, on which it parks, however long that takes.
    """
    start = time.monotonic()
    asked: set[psutil.Process] = set()
    while time.monotonic() < start + _GIVE_UP_S:
        found = _descendants(supervisor)
        servers = {process for process in found if _is_robot_server(process)}
        spared = servers.union(*(_below(server.pid) for server in servers))
        others = found - spared
        for process in (others | servers) - asked:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        asked |= found
        if not others:
            return
        if time.monotonic() > start + _ASK_S:
            for process in others:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        time.sleep(0.02)


def _descendants(supervisor: int) -> set[psutil.Process]:
    found = _below(supervisor)
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid != supervisor and os.getsid(pid) == supervisor:
                found |= {psutil.Process(pid), *_below(pid)}
    return {process for process in found if is_alive(process)}


def _below(pid: int) -> set[psutil.Process]:
    try:
        return set(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return set()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_robot_server(process: psutil.Process) -> bool:
    try:
        words = [PurePath(word).name for word in process.cmdline()]
    except psutil.Error:
        return False
    return "rollwright" in words and "serve" in words[words.index("rollwright") :]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
