"""What a result was made with: versions, the git commit and the hardware."""

from __future__ import annotations

import functools
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

from rollwright.experiment.cores import usable_cores

_LIBRARIES = (
    *("rollwright", "numpy", "gymnasium", "torch", "mujoco", "grpc", "av", "transformers"),
    *("onnxruntime", "stable_baselines3", "isaaclab", "mjlab", "llvmlite"),
)


def loaded_versions() -> dict[str, str]:
    """The versions of Python and of the known libraries that this process has imported."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"python": platform.python_version(), **{name: str(v) for name, v in versions.items() if v}}


def git_state(folder: Path) -> dict[str, Any] | None:
    """The commit of the repository that holds `folder`, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        status = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE)
    dirty = any(not line.startswith(b"#") for line in status.splitlines())
    return {"commit": commit[1].decode(), "dirty": dirty} if commit else None


@functools.cache
def hardware() -> dict[str, Any]:
    cpu = re.search(r"^model name\s*: (.*)", _text(Path("/proc/cpuinfo")), re.MULTILINE)
    gpus = "".join(map(_text, sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))))
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": usable_cores(),
        "threads": int(threads) if threads.isdecimal() else None,
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpus": re.findall(r"^Model:\s*(.*)", gpus, re.MULTILINE),
    }


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
