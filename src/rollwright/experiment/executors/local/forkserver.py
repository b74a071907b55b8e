"""A warm parent from which each run is forked, so that a further run pays for no imports.

It holds no thread, no torch, no gRPC and none of the user's code, which is what makes forking it safe.
multiprocessing's would import the caller's `__main__` again, and skip the runs' atexit hooks.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys

from rollwright.experiment.executors.local.channel import Channel


def next_supervisor(requests: socket.socket) -> Channel | None:
    """Fork once for each channel that arrives. Returns it in the child, and None here after the last."""
    while True:
        try:
            _, descriptors, _, _ = socket.recv_fds(requests, 1, 1)
        except ConnectionError:
            return None
        if not descriptors:
            return None
        os.set_inheritable(descriptors[0], False)
        connection = socket.socket(fileno=descriptors[0])
        if os.fork() == 0:
            requests.close()
            return Channel(connection)
        connection.close()


def main() -> None:
    """Arguments: the descriptor on which requests arrive, then those of the folder's locks."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # a batch system signals us all; we go when the command does
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    requests, *locks = map(int, sys.argv[1:])
    del sys.argv[1:]  # some simulators parse it
    for lock in locks:
        os.set_inheritable(lock, False)

    from rollwright.experiment.executors.local.supervisor import supervise
    from rollwright.experiment.file.spec import RunConfig, RunSpec

    for model in (RunConfig, RunSpec):  # or each run would build its validator and serialiser anew
        model.model_rebuild()
    if sys.platform == "linux":  # macOS's system libraries don't survive a fork
        with contextlib.suppress(ImportError):  # the run will report it
            import scipy.special  # noqa: F401
    gc.freeze()  # children neither copy these pages nor walk them at exit
    if command := next_supervisor(socket.socket(fileno=requests)):
        supervise(command)
    os._exit(0)


if __name__ == "__main__":
    main()
