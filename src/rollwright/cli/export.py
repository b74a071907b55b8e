"""`rollwright export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rollwright.text import printable


def export(
    checkpoint: Annotated[
        Path,
        typer.Argument(metavar="CHECKPOINT", help="A checkpoint folder, a file in one, or its run's folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")] = Path("policy.onnx"),
) -> None:
    """Write a trained policy as one ONNX file, with its preprocessing and action connectors."""
    from rollwright.policies.export.exporter import export_policy

    print(printable(export_policy(checkpoint, out).summary(out), keep="\n"))


COMMANDS = [export]
