"""A real `rollwright serve` process, for any test that needs one."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def environment(folder):
    """Keeps the token, the latch and the audit log out of the user's state folder."""
    variables = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return variables


def write_robot_file(folder, content):
    path = folder / "robot.yaml"
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path


def rollwright(folder, *arguments, **variables):
    command = [sys.executable, "-m", "rollwright", *map(str, arguments)]
    env = {**environment(folder), **variables}
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    folder: Path

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def token(self):
        path = self.folder / "state/rollwright/token"
        return path.read_text().strip() if path.exists() else None

    def output(self):
        return (self.folder / "server.log").read_text()

    def audit(self):
        files = sorted(self.folder.glob("state/rollwright/audit/*"), key=os.path.getmtime)
        return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]


@contextlib.contextmanager
def serve(folder, content, *flags, **variables):
    """Yields once the server listens. Ends it by SIGTERM, as a user would."""
    path = write_robot_file(folder, content)
    command = [sys.executable, "-m", "rollwright", "serve", str(path), "--port", "0", *flags]
    with (folder / "server.log").open("a") as log:
        env = {**environment(folder), **variables}
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, text=True
        )
    with process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), (folder / "server.log").read_text()
            yield Server(process, line.split()[-1], folder)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
