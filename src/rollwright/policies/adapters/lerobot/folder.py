"""A `pretrained_model` folder, as far as it can be read and refused without LeRobot."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError

from rollwright.datasets.columns import ACTION
from rollwright.errors import UsageError, did_you_mean
from rollwright.policies.adapters.host import find_file

CONFIG, WEIGHTS = "config.json", "model.safetensors"
PREPROCESSOR, POSTPROCESSOR = "policy_preprocessor.json", "policy_postprocessor.json"
BACKBONE = "backbone_config"
"""In a SmolVLA that we fine-tuned: its backbone's config and tokenizer."""
_STATISTICS = {
    "IDENTITY": (),
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
_Model = TypeVar("_Model", bound=BaseModel)


class Feature(BaseModel):
    type: str
    shape: tuple[int, ...]
    """A camera's is (C, H, W)."""


class Config(BaseModel):
    """The keys of `config.json` that decide whether an env fits."""

    type: Literal["act", "diffusion", "smolvla"]
    input_features: dict[str, Feature] = Field(min_length=1)
    output_features: dict[str, Feature]
    normalization_mapping: dict[str, str]
    n_action_steps: int = Field(ge=1)
    n_obs_steps: int = Field(1, ge=1)
    chunk_size: int = 1
    horizon: int = 1
    temporal_ensemble_coeff: float | None = None
    resize_imgs_with_padding: tuple[int, int] | None = None
    adapt_to_pi_aloha: bool = False

    @property
    def history(self) -> int:
        """The ticks that it looks at."""
        return self.n_obs_steps if self.type == "diffusion" else 1

    @property
    def rows(self) -> int:
        """Those of a chunk that lie ahead. Diffusion's horizon starts at the oldest tick of its history."""
        return self.horizon - self.history + 1 if self.type == "diffusion" else self.chunk_size


class Step(BaseModel):
    registry_name: str | None = None
    class_path: str | None = Field(None, alias="class")
    config: dict[str, Any] = {}
    state_file: str | None = None
    artifacts: dict[str, str] = {}


class _Processor(BaseModel):
    steps: list[Step]


def read_json(model: type[_Model], path: Path) -> _Model:
    try:
        return model.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        fault = error.errors()[0]
        found = f", got {fault['input']!r:.100}" if fault["type"] != "missing" else ""
        raise UsageError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}{found}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} can't be read as JSON: {error}") from None


class PolicyFolder:
    """Making one refuses a folder that LeRobot would play wrongly, or only by running outside code."""

    def __init__(self, path: Path) -> None:
        _require_whole(path)
        self.path, self.config = path.resolve(), read_json(Config, path / CONFIG)
        self.preprocessor, self.postprocessor = map(self._steps, (PREPROCESSOR, POSTPROCESSOR))
        renaming = _named("rename_observations_processor", self.preprocessor)
        self.renamed: dict[str, str] = renaming.config.get("rename_map", {}) if renaming else {}
        """A column of the dataset to the policy's feature, where they differ."""
        if ACTION not in self.config.output_features:
            raise UsageError(f"{path / CONFIG} has no output feature {ACTION!r}")
        self.action = self.config.output_features[ACTION]

        normalizer = _named("normalizer_processor", self.preprocessor)
        statistics = self._statistics(normalizer)
        self.inputs = self.config.input_features
        """The features that it learned from."""
        if self.config.type == "smolvla":
            self.inputs = dict(_as_trained(self.inputs, statistics))
        for name, feature in self.inputs.items():
            self._require_statistics(name, feature, normalizer, statistics)
        unnormalizer = _named("unnormalizer_processor", self.postprocessor)
        self.action_statistics = (statistics := self._statistics(unnormalizer)).get(ACTION, {})
        self._require_statistics(ACTION, self.action, unnormalizer, statistics)

    def files(self) -> list[Path]:
        """All that decides what the policy does, but for a backbone that lies elsewhere."""
        steps = [*self.preprocessor, *self.postprocessor]
        return [
            *(self.path / name for name in (CONFIG, PREPROCESSOR, POSTPROCESSOR)),
            *sorted(self.path.glob("model*.safetensors")),
            *(self.path / step.state_file for step in steps if step.state_file),
        ]

    def _steps(self, name: str) -> list[Step]:
        steps = read_json(_Processor, self.path / name).steps
        for step in steps:
            is_outside = not (step.registry_name or str(step.class_path).startswith("lerobot."))
            parts = [self.path / part / "tokenizer_config.json" for part in step.artifacts.values()]
            brings_code = any(part.is_file() and b'"auto_map"' in part.read_bytes() for part in parts)
            if is_outside or brings_code or step.config.get("trust_remote_code"):
                raise UsageError(
                    f"{self.path / name}: the step {step.registry_name or step.class_path} needs code from "
                    "outside LeRobot, which is never run from a folder; do its work in a connector"
                )
        return steps

    def _statistics(self, step: Step | None) -> dict[str, dict[str, np.ndarray]]:
        if step is None or step.state_file is None:
            return {}
        file = find_file(self.path, step.state_file, "path")
        try:
            arrays = safetensors.numpy.load_file(file)
        except (SafetensorError, TypeError) as error:
            raise UsageError(f"the statistics in {file} can't be read: {error}") from None
        statistics: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            feature, _, statistic = key.rpartition(".")
            statistics.setdefault(feature, {})[statistic] = array
        return statistics

    def _require_statistics(
        self, name: str, feature: Feature, step: Step | None, found: Mapping[str, Mapping[str, np.ndarray]]
    ) -> None:
        """LeRobot lets a feature without them pass unscaled, and says nothing."""
        settings = step.config if step else {"norm_map": self.config.normalization_mapping}
        mode = settings.get("norm_map", {}).get(feature.type, "IDENTITY")
        if name != ACTION and name not in settings.get("normalize_observation_keys", [name]):
            return
        is_listed = name == ACTION or name in settings.get("features", ())
        for statistic in _STATISTICS.get(mode, ()):
            if not is_listed or (array := found.get(name, {}).get(statistic)) is None:
                raise UsageError(
                    f"{self.path} has no statistics for {name}: {mode} needs its {statistic}, and without "
                    f"that it would pass unscaled. There are some for {sorted(found)!s:.300}. "
                    "A base model gets those of your robot when LeRobot trains it on your recording"
                )
            shape = feature.shape[:1] if feature.type == "VISUAL" else feature.shape
            if array.size != np.prod(shape) or not np.isfinite(array).all():
                raise UsageError(
                    f"{self.path}: the {statistic} of {name} must be {np.prod(shape)} finite numbers, "
                    f"and is {array.ravel()!s:.200}"
                )


def _require_whole(path: Path) -> None:
    if not path.is_dir():
        siblings = [other.name for other in path.parent.glob("*")]
        raise UsageError(
            f"policy.path: there is no folder {path}{did_you_mean(path.name, siblings)}\n"
            "A policy on the Hub must be fetched first: hf download NAME --local-dir FOLDER"
        )
    if not (path / CONFIG).exists():
        below = [path / above / "pretrained_model" for above in ("", "last", "checkpoints/last")]
        hint = next((f"; did you mean {folder}?" for folder in below if folder.is_dir()), "")
        raise UsageError(f"policy.path: {path} has no {CONFIG}, so it is no pretrained_model folder{hint}")
    if (path / "adapter_config.json").exists():
        raise UsageError(f"{path} holds a PEFT adapter; merge it into its base policy, and save that")
    if not (path / f"{WEIGHTS}.index.json").exists():
        find_file(path, WEIGHTS, "path")
    for name in (PREPROCESSOR, POSTPROCESSOR):
        if not (path / name).exists():
            raise UsageError(
                f"{path} has no {name}, so it is older than LeRobot's processors; convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`, or train it again"
            )


def _named(name: str, steps: list[Step]) -> Step | None:
    return next((step for step in steps if step.registry_name == name), None)


def _as_trained(
    features: Mapping[str, Feature], statistics: Mapping[str, Mapping[str, np.ndarray]]
) -> Iterator[tuple[str, Feature]]:
    """A fine-tuned SmolVLA still lists its base's cameras and state. The statistics are of its own data."""
    knows_cameras = any(features[name].type == "VISUAL" for name in features.keys() & statistics.keys())
    for name, feature in features.items():
        if feature.type != "VISUAL":
            mean = statistics.get(name, {}).get("mean")
            yield name, feature if mean is None else Feature(type=feature.type, shape=mean.shape)
        elif name in statistics or not (knows_cameras or ".empty_camera_" in name):
            yield name, feature
