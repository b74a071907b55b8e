"""Which runs may start now. Decisions only."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rollwright.errors import UsageError
from rollwright.experiment.file.plan import RunId
from rollwright.robot.protocol.addresses import is_this_machine, split_address


@dataclass
class Schedule:
    waiting: list[RunId]
    jobs: int
    sources: Mapping[RunId, Collection[RunId]]
    """Whose checkpoint and recordings a run uses."""
    robots: Mapping[str, frozenset[str]]
    """By run, the addresses of the robot that it drives."""
    running: set[RunId] = field(default_factory=set)
    statuses: dict[RunId, str] = field(default_factory=dict)
    """Of the runs that have ended, here or in another command."""

    def take_startable(self) -> list[RunId]:
        """Mark as running, and return, the earliest runs that have room, a free robot and their sources."""
        busy = {address for run_id in self.running for address in self.robots.get(run_id.name, ())}
        started = []
        for run_id in self.waiting:
            if len(self.running) >= self.jobs:
                break
            robot, sources = self.robots.get(run_id.name, frozenset()), self.sources.get(run_id, ())
            if busy.isdisjoint(robot) and all(self.statuses.get(source) == "completed" for source in sources):
                busy |= robot
                self.running.add(run_id)
                started.append(run_id)
        for run_id in started:
            self.waiting.remove(run_id)
        return started

    def take_stranded(self) -> list[RunId]:
        """Remove, and return, the runs whose checkpoint or recording will never come."""
        failed = {run_id for run_id, status in self.statuses.items() if status != "completed"}
        waiting = self.waiting if failed else ()
        stranded = [run_id for run_id in waiting if not failed.isdisjoint(self.sources.get(run_id, ()))]
        for run_id in stranded:
            self.waiting.remove(run_id)
        return stranded

    def end(self, run_id: RunId, status: str) -> None:
        self.running.discard(run_id)
        self.statuses[run_id] = status


def robot_addresses(remote: str) -> frozenset[str]:
    """Every spelling of `HOST:PORT` that we can find, so that two names for one robot overlap."""
    try:
        host, port = split_address(remote.lower())
    except UsageError:  # the run reports it
        return frozenset([remote])
    hosts = {host}
    with contextlib.suppress(OSError, UnicodeError):
        hosts |= {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return frozenset(f"{'localhost' if is_this_machine(host) else host}:{port}" for host in hosts)
