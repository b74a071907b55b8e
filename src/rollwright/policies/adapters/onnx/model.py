"""An ONNX file, opened with ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.imports import require

_DTYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in ("float16", "bool")},
    **{f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Port:
    """One input of a model."""

    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]
    """None is a free size."""

    def __str__(self) -> str:
        sizes = ", ".join("N" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}({sizes})"


def describe_ports(ports: Iterable[Port]) -> str:
    return ", ".join(map(str, ports))


class OnnxModel:
    """Runs on the CPU, where a model gives the same numbers on every machine up to rounding."""

    def __init__(self, source: Path | bytes) -> None:
        self.name = source.name if isinstance(source, Path) else "the model"
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads
        runtime = require("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # its errors also arrive as exceptions
        # Between two calls the env needs the cores, so idle workers must not spin.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        try:
            # By path, because large weights lie in a file beside the model.
            self._session = runtime.InferenceSession(
                str(source) if isinstance(source, Path) else source, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # its exception classes share no base
            raise UsageError(f"cannot load {self.name} as ONNX: {error}") from None
        self.inputs = {port.name: self._port(port) for port in self._session.get_inputs()}
        self.outputs: list[str] = [port.name for port in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.from_ml_agents = "version_number" in self.outputs

    def run(self, outputs: list[str], feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return self._session.run(outputs, feed)
        except Exception as error:
            raise RollwrightError(f"{self.name} failed: {error}") from None

    def _port(self, port: Any) -> Port:
        if port.type not in _DTYPES:
            raise UsageError(
                f"{self.name}: input {port.name!r} is a {port.type}, expected a tensor of numbers"
            )
        shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in port.shape)
        return Port(port.name, np.dtype(_DTYPES[port.type]), shape)
