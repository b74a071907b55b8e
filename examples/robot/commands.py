"""Running `rollwright` commands as a user would, for this folder's demos."""

import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def new_folder(parent):
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))


def exit_on_signals():
    """By an exception, so that each command that was started is ended."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name), lambda *_: sys.exit(130))


@contextmanager
def started(*arguments, **options):
    """A `rollwright` command, which is asked to end, and waited for, when the block is left."""
    words = [str(argument) for argument in arguments]
    print(f"\n$ rollwright {shlex.join(words)}", flush=True)
    with subprocess.Popen([sys.executable, "-m", "rollwright", *words], **options) as process:
        try:
            yield process
        finally:
            process.terminate()  # never kill: a robot server parks its arm before it exits
            process.wait()


def rollwright(*arguments):
    with started(*arguments) as process:
        return process.wait()


@contextmanager
def served(file, log, *flags):
    """The address of a robot server on a free port. Its messages go to the file `log`."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as stderr,
        started("serve", file, "--port", 0, *flags, stderr=stderr, **pipes) as server,
    ):
        ready = server.stdout.readline()
        if not ready.startswith("listening on "):
            sys.exit(ready or log.read_text())
        print(ready, server.stdout.readline() if "--web" in flags else "", sep="", end="", flush=True)
        yield ready.split()[-1]
