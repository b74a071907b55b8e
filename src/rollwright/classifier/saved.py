"""A classifier and its file: safetensors, with its facts as JSON in the header."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError

from rollwright.classifier.held_out import HeldOut
from rollwright.classifier.network import logit
from rollwright.config.schema import Schema
from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, check_format_version, write_whole
from rollwright.policies.networks.mlp import Layers, layers_of

_HEADER = "rollwright_classifier"


class Facts(Schema):
    # What it learned from, and how it then did.

    column: str
    frame_shape: tuple[int, int, int]
    fps: float = Field(gt=0)
    threshold: float = Field(gt=0, lt=1)
    held_out: HeldOut


@dataclass(frozen=True)
class Classifier:
    layers: Layers
    facts: Facts

    def sees_success(self, frame: np.ndarray) -> bool:
        return sees_success(self.layers, self.facts.threshold, frame)

    def write(self, path: Path) -> None:
        header = {"format_version": FORMAT_VERSION, "facts": self.facts.model_dump(mode="json")}
        arrays = {
            f"network.{depth}.{name}": np.ascontiguousarray(array)
            for depth, layer in enumerate(self.layers)
            for name, array in zip(("weight", "bias"), layer, strict=True)
        }
        write_whole(path, safetensors.numpy.save(arrays, {_HEADER: json.dumps(header)}))

    @classmethod
    def read(cls, path: Path) -> Classifier:
        if not path.is_file():
            raise UsageError(f"there is no classifier at {path}; `rollwright classifier` makes one")
        try:
            with safetensors.safe_open(path, "np") as stored:
                if (written := (stored.metadata() or {}).get(_HEADER)) is None:
                    raise ValueError("`rollwright classifier` did not write it")
                header = json.loads(written)
                check_format_version(header, path)
                arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            classifier = cls(layers_of(arrays, "network"), Facts.model_validate(header["facts"]))
            classifier.sees_success(np.zeros(classifier.facts.frame_shape, np.uint8))
        except (SafetensorError, OSError, LookupError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise UsageError(f"{path} is damaged, or is not a success classifier: {cause:.200}") from error
        return classifier


def sees_success(layers: Layers, threshold: float, frame: np.ndarray) -> bool:
    if not math.isfinite(found := logit(layers, frame)):
        raise ValueError(f"the classifier's output is {found}")
    return found > math.log(threshold / (1 - threshold))
