"""Finding a bound on a built-in timer that will never run, before the run is spent on it."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator

from rollwright.experiment.file.spec import RunSpec
from rollwright.gate.reducers import split_reducer

_ALWAYS = ("step", "step/policy_inference", "step/env_step", "step/env_step/sim_step", "reset")
_CONNECTORS = ("step/observation_connectors", "step/action_connectors", "step/critic_connectors")
_TRAINING = (
    "learn",
    "learn/rewards",
    "learn/values",
    "learn/training_connectors",
    "learn/update",
    "pretrain",
    "load_replay",
    "evaluate",
    *("learn/read_data", "learn/read_data/observation_connectors", "learn/validation"),
    *("bootstrap", "bootstrap/observation_connectors", "bootstrap/critic_connectors"),
)
_VIDEO = ("step/env_step/record_camera_frames", "step/env_step/finalize_video")
_NEEDED_KEYS = {
    **dict.fromkeys(_TRAINING, "train"),
    **dict.fromkeys(_VIDEO, "video"),
    "step/env_step/record_ticks": "record",
}
BUILT_IN = (*_ALWAYS, *_CONNECTORS, *_NEEDED_KEYS)
_USERS_CODE = ("step/env_step/sim_step", "step/policy_inference", "reset", "evaluate")
_LIKENESS = 0.8


def gated_timers(spec: RunSpec) -> list[str]:
    names = (name for name, _, _ in spec.gate.bounds()) if spec.gate else ()
    timers = (name for name in names if name.startswith("timing/") and not split_reducer(name)[1])
    return [name.removeprefix("timing/").rpartition(".")[0] for name in timers]


def timer_faults(spec: RunSpec, seen: Collection[str] = ()) -> Iterator[str]:
    """Users' timers can have any name, so only one near ours is a fault, and none that was `seen` to run."""
    known = {*BUILT_IN, *(f"step/{path}" for path in seen if f"step/{path}".startswith(_CONNECTORS))}
    own_names = {part for path in seen for part in path.split("/")} - set("/".join(BUILT_IN).split("/"))
    for path in gated_timers(spec):
        if path in _NEEDED_KEYS and not getattr(spec, _NEEDED_KEYS[path]):
            if path not in seen:
                yield f"the timer {path!r} runs only with `{_NEEDED_KEYS[path]}`"
        elif path not in known and (meant := _meant(path.split("/"), known, own_names)):
            yield f"no timer {path!r} will run; did you mean {meant!r}?"


def _meant(parts: list[str], known: set[str], own_names: set[str]) -> str | None:
    """The first part that leaves the known paths may be misspelt, or stand at the wrong depth."""
    depth = next(n for n in range(len(parts)) if "/".join(parts[: n + 1]) not in known)
    parent, name = "/".join(parts[:depth]), parts[depth]
    if name in own_names or parent.startswith(_USERS_CODE):
        return None
    siblings = {path.rpartition("/")[2]: path for path in known if path.rpartition("/")[0] == parent}
    elsewhere = sorted(path for path in known if path.rpartition("/")[2] == name)  # those under `step` last
    near = [siblings[match] for match in difflib.get_close_matches(name.lower(), siblings, 1, _LIKENESS)]
    return "/".join([found[-1], *parts[depth + 1 :]]) if (found := elsewhere or near) else None
