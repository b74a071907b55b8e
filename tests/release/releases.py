"""The code of a release, run beside today's with the same libraries."""

import compileall
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

FIRST_COMMIT = "5c718a5"  # 0.1.0
KILLED = -signal.SIGKILL


@dataclass(frozen=True)
class Release:
    root: Path

    @property
    def path(self):
        return str(self.root / "src")

    def python(self, folder, *arguments, code=0, **variables):
        """What it printed. A `code` of None allows any exit code."""
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": self.path, "XDG_STATE_HOME": f"{folder}/state", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        printed = done.stdout + done.stderr
        assert code in (None, done.returncode) and "Traceback" not in printed, printed[-3000:]
        return printed

    def call(self, folder, *arguments, **keywords):
        return self.python(folder, "-m", "rollwright", *arguments, **keywords)


TODAY = Release(Path(__file__).parents[2])


def unpack(commit, folder):
    command = ["git", "archive", commit, "src", "docs", "examples", "tests/release/promised.txt"]
    archive = subprocess.run(command, cwd=TODAY.root, capture_output=True)
    assert archive.returncode == 0, f"this needs a clone with its whole history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    compileall.compile_dir(folder / "src", quiet=1)
    release = Release(folder)
    assert release.python(folder, "-c", "import rollwright; print(rollwright.__file__)").startswith(
        release.path
    )
    return release
