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
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file, or a SmolVLA's folder.")] = Path(
        "policy.onnx"
    ),
) -> None:
    """Write a trained policy as one ONNX file, with its preprocessing and action connectors."""
    from rollwright.policies.export.exporter import export_policy
    from rollwright.policies.saved import Checkpoint
    from rollwright.policies.smolvla import is_smolvla, to_folder

    if out.suffix != ".onnx" and checkpoint.exists() and is_smolvla(stored := Checkpoint.read(checkpoint)):
        to_folder(stored, out)
        print(printable(f"Wrote {out}, a folder that LeRobot loads"))
        return
    print(printable(export_policy(checkpoint, out).summary(out), keep="\n"))


COMMANDS = [export]
