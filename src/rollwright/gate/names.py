"""What the name of a run's folder, and the run.json in it, say of the run."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path

DATED = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")  # how Isaac Lab starts a run's name
_ANY_DATE = re.compile(
    r"(?<!\d)(20\d\d[-_.]?\d\d[-_.]?\d\d([-_T ]?\d\d([-_:.]?\d\d){1,2})?|1\d{9})(?!\d)"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"  # torch's
)
_TUNE_TRIAL = re.compile(r"(?<=_[0-9a-f]{5})_[0-9]{5}_[^/]*")  # PPO_Pong_<batch>_<trial>_<settings>
_SEED = re.compile(r"(?<=seed)[-_=]?[0-9]+|(?<=__)[0-9]+(?=__[0-9]{10})", re.IGNORECASE)
_MEMBER = re.compile(rf"{_SEED.pattern}|(?:(?<=[-_./]s)|(?<=[-_./]rep))[0-9]+(?![^-_./])", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<sb3>[A-Za-z].*)_[0-9]{1,4}|(?P<cleanrl>.+__.+)__[0-9]+__[0-9]{10}")


def batch_and_member(run: Path) -> tuple[str, tuple[str, ...]]:
    """What the seeds or trials of one batch share, whenever they began, and what tells them apart."""
    text = run.as_posix()
    member = (*_TUNE_TRIAL.findall(text), *_MEMBER.findall(text))
    return _ANY_DATE.sub("", _MEMBER.sub("", _TUNE_TRIAL.sub("", text))), member


def family(run: Path) -> str | None:
    """The `PPO` of Stable-Baselines3's `PPO_3`, or the `<env>__<script>` of a CleanRL run."""
    found = _NUMBERED.fullmatch(_SEED.sub("0", run.name))
    return found and re.sub(r"(?i)(?<=seed)0", "", found["sb3"] or found["cleanrl"])


def declared_task(run: Path) -> str | None:
    """Isaac Lab 3 writes run.json beside the log, or one folder above it."""
    for folder in (run, run.parent):
        with (
            contextlib.suppress(OSError, ValueError, RecursionError),
            (folder / "run.json").open("rb") as file,
        ):
            manifest = json.loads(file.read(1 << 20))
            if isinstance(manifest, dict) and isinstance(manifest.get("task"), str):
                return manifest["task"] or None
    return None
