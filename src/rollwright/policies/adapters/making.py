"""From an adapter's keys to its policy. Each format's library is imported only when it is used."""

from __future__ import annotations

from pathlib import Path

from gymnasium import Space

from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.adapters.openpi.spec import OpenPiSpec
from rollwright.policies.adapters.sb3.spec import Sb3Spec
from rollwright.policies.interface import Policy

AdapterSpec = OnnxSpec | Sb3Spec | OpenPiSpec


def make_adapter(spec: AdapterSpec, observations: Space, actions: Space, source_dir: Path) -> Policy:
    match spec:
        case OnnxSpec():
            from rollwright.policies.adapters.onnx.policy import OnnxPolicy

            return OnnxPolicy(spec, observations, actions, source_dir)
        case Sb3Spec():
            from rollwright.policies.adapters.sb3.policy import Sb3Policy

            return Sb3Policy(spec, observations, actions, source_dir)
        case OpenPiSpec():
            from rollwright.policies.adapters.openpi.policy import OpenPiPolicy

            return OpenPiPolicy(spec, observations, actions)
