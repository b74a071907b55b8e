"""What a server process holds, to tell whether it grows."""

from typing import NamedTuple

import psutil

from tests.robot.servers import wait_until


class Resources(NamedTuple):
    threads: int
    files: int
    megabytes: float

    @classmethod
    def of(cls, server):
        process = psutil.Process(server.pid)
        return cls(process.num_threads(), process.num_fds(), process.memory_info().rss / 2**20)


# Pools start their threads when first needed, and the allocator keeps some of what it is given back.
SLACK = Resources(threads=8, files=0, megabytes=4)


def assert_flat(server, before):
    """Waits, since a connection that has just been dropped takes a moment to go."""

    def flat():
        return all(
            now <= then + slack for now, then, slack in zip(Resources.of(server), before, SLACK, strict=True)
        )

    try:
        wait_until(flat)
    except AssertionError:
        raise AssertionError(f"the server grew from {before} to {Resources.of(server)}") from None
