"""`policy: {type: onnx}`: the keys of a policy that is an ONNX file."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, FiniteFloat

from rollwright.config.schema import Schema


class OnnxSpec(Schema):
    """An ONNX file, as exported by Isaac Lab, rsl_rl, ML-Agents or `rollwright export`. For evaluation."""

    type: Literal["onnx"]
    path: str = Field(min_length=1)
    """The .onnx file, from the experiment file's folder."""
    inputs: dict[str, str | list[str]] = Field(default_factory=dict)
    """Model input to the observation leaf that feeds it, or to leaves that are flattened and joined in order.

    Needed only where the names don't say.
    """
    constants: dict[str, FiniteFloat | list[FiniteFloat]] = Field(default_factory=dict)
    """Model input to what it gets at every step: one number for all its entries, or a list of them."""
    actions: str | dict[str, str] | None = None
    """The model output that holds the action; for a nested action, each leaf's output."""
    choices: Literal["values", "indices"] | None = None
    """For a discrete action that doesn't start at 0: the model gives the env's values, or counts from 0."""
    state: dict[str, str] = Field(default_factory=dict)
    """Recurrent input to the output that holds its next value. `x_in` and `x_out` pair up without this."""
    pixel_max: Literal[1, 255] | None = None
    """The value of white, where a uint8 picture feeds a float input. For ML-Agents it is known to be 1."""
