"""The data that a policy learned from. LeRobot's folder tells neither its rate nor its joints."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from rollwright.datasets.columns import ACTION
from rollwright.datasets.folder import INFO, OWN
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.folder import read_json
from rollwright.policies.fit import is_same_rate, require_same_signature

ORIGIN = "rollwright.json"
"""An `Origin`, in the folders that we write."""
_log = logging.getLogger(__name__)


class Origin(BaseModel):
    """Each field is empty where it is unknown."""

    rate_hz: float | None = None
    joint_names: list[str] | None = None
    units: list[str] | str | None = None
    action_names: list[str] = []
    """Another program's, which may be mere labels such as `motor_0`."""
    cameras: dict[str, tuple[int, int]] = {}
    """Height and width, by column."""


class _Dataset(BaseModel):
    repo_id: str | list[str] = ""
    root: str | None = None


class _Training(BaseModel):
    dataset: _Dataset = _Dataset()


class _Column(BaseModel):
    dtype: str
    shape: list[int]
    names: Any = None


class _Info(BaseModel):
    fps: float = Field(gt=0)
    features: dict[str, _Column]


class _Own(BaseModel):
    facts: Origin = Origin()


def read_origin(folder: Path) -> Origin:
    if (folder / ORIGIN).is_file():
        return read_json(Origin, folder / ORIGIN)
    if (root := _find_dataset(folder)) is None:
        return Origin()
    info = read_json(_Info, root / INFO)
    origin = read_json(_Own, root / OWN).facts if (root / OWN).is_file() else Origin()
    origin.rate_hz = origin.rate_hz or info.fps
    if ACTION in info.features and isinstance(names := info.features[ACTION].names, list):
        origin.action_names = [str(name).removesuffix(".pos") for name in names]
    for name, column in info.features.items():
        if column.dtype in ("video", "image") and len(shape := column.shape) == 3:
            origin.cameras[name] = (shape[1], shape[2]) if shape[0] < shape[2] else (shape[0], shape[1])
    return origin


def _find_dataset(folder: Path) -> Path | None:
    if not (file := folder / "train_config.json").is_file():
        return None
    dataset = read_json(_Training, file).dataset
    if dataset.root:  # if relative, then to where LeRobot ran, which is usually above what it wrote
        places = [parent / dataset.root for parent in folder.parents]
    else:
        cache = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"), "lerobot")
        places = [Path(os.environ.get("HF_LEROBOT_HOME", cache), str(dataset.repo_id)).expanduser()]
    return next((place for place in places if os.path.isfile(place / INFO)), None)


def require_same_robot(origin: Origin, control_hz: float | None, env: BatchedEnv) -> None:
    """The same joints, units and rate, where both sides know them. `control_hz` is the user's word."""
    joints = list(env.signature.get("joint_names", ()))
    reordered = origin.action_names if sorted(origin.action_names) == sorted(joints) else None
    known = {"joint_names": origin.joint_names or reordered, "units": origin.units}
    require_same_signature({key: value for key, value in known.items() if value}, env.signature)

    rate, env_rate = control_hz or origin.rate_hz, env.signature.get("control_hz") or env.fps
    if rate is None:
        unknown = "the dataset that the policy learned from is not at hand, so its rate is unknown"
        if env.hardware:
            raise UsageError(f"{unknown}; on hardware, state that rate as policy.control_hz")
        if env_rate:
            _log.warning(f"{unknown}; state it as policy.control_hz to have it checked")
    elif env_rate and not is_same_rate(rate, env_rate):
        require_same_signature({"rate": f"{rate:g} Hz"}, {"rate": f"{env_rate:g} Hz"})
