"""Finding a bound on an `Info/` key that will not be logged, before the run is spent on it."""

from __future__ import annotations

from collections.abc import Iterator

from rollwright.errors import did_you_mean
from rollwright.experiment.file.spec import RunSpec
from rollwright.gate.reducers import split_mean, split_reducer


def info_faults(spec: RunSpec) -> Iterator[str]:
    logged = [key for env in spec.envs for key in env.info_keys]
    for name, _, _ in spec.gate.bounds() if spec.gate else ():
        tag = split_reducer(split_mean(name)[0])[0]
        before, is_info, key = tag.partition("Info/")
        if is_info and before in ("", "Evaluation/") and key not in logged:
            yield f"{tag} is logged only if env.info_keys lists {key!r}{did_you_mean(key, logged)}"
