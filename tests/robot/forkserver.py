"""Real processes at a tenth of the cost: forked from a parent that has done the imports and nothing else."""

import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import dataclass

import psutil

from tests.robot.servers import ROOT, wait_until


class ForkServer:
    def __init__(self):
        command = [sys.executable, "-m", __name__]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._parent = subprocess.Popen(command, cwd=ROOT, text=True, **pipes)
        self._turn = threading.Lock()

    def start(self, target, arguments, output, variables, terminal=None):
        """Call `target()` with these as sys.argv, in a new session."""
        start = [target, list(map(str, arguments)), str(output), variables, terminal]
        return Child(self, self.ask(start=start))

    def ask(self, **request):
        with self._turn:
            print(json.dumps(request), file=self._parent.stdin, flush=True)
            return json.loads(self._parent.stdout.readline())

    def close(self):
        self._parent.communicate()


@dataclass
class Child:
    forkserver: ForkServer
    pid: int
    returncode: int | None = None

    def ended(self):
        if self.returncode is None:
            self.returncode = self.forkserver.ask(poll=self.pid)
        return self.returncode is not None

    def wait(self):
        wait_until(self.ended)
        return self.returncode

    def signal(self, number):
        if self.returncode is None:  # not reaped, so the id is still this child's
            os.kill(self.pid, number)
            if number == signal.SIGSTOP:  # its other threads run on until one of them takes the signal
                still = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
                wait_until(lambda: psutil.Process(self.pid).status() in still)


def _run(target, arguments, output, variables, terminal):
    from rollwright.imports import import_target

    code = 1
    try:
        os.setsid()
        os.environ.update(variables)
        os.dup2(os.open(terminal or os.devnull, os.O_RDWR), 0)
        for stream in (1, 2):
            os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
        sys.argv = ["rollwright", *arguments]
        import_target(target)()
        code = 0
    except SystemExit as exit:
        code = exit.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def _serve_requests():
    import gc

    import PIL.JpegImagePlugin  # noqa: F401
    import typer.main

    import rollwright.robot.client.env
    import rollwright.robot.client.link
    import rollwright.robot.server.serve
    import tests.robot.logged_arm  # noqa: F401
    from rollwright.cli import app

    typer.main.get_command(app)
    rollwright.robot.config.spec.RobotSpec(driver="warm")
    gc.freeze()
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif (answer := os.fork()) == 0:
            _run(*request["start"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve_requests()
