"""`rollwright classifier`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import typer

from rollwright.errors import UsageError
from rollwright.text import printable


def classifier(
    datasets: Annotated[
        list[Path],
        typer.Argument(metavar="DATASET...", help="Datasets, or the runs' folders that hold them."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The classifier's file, which must be new.")
    ] = Path("success.safetensors"),
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if there are several.")] = None,
    threshold: Annotated[float, typer.Option(metavar="P", help="The least probability of a success.")] = 0.9,
    margin_s: Annotated[
        float, typer.Option(metavar="SECONDS", help="Frames this near a success count as neither kind.")
    ] = 1.0,
    updates: Annotated[int, typer.Option(metavar="N", min=1, help="Minibatches to learn from.")] = 1000,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Of the weights and the held-out episodes.")
    ] = 0,
) -> None:
    """Train a success classifier on recorded frames, and state its errors on held-out episodes."""
    from rollwright.classifier.training import Recipe, train_classifier

    if not 0 < threshold < 1:
        raise UsageError(f"--threshold: expected a probability above 0 and below 1, got {threshold}")
    if not 0 <= margin_s < math.inf:
        raise UsageError(f"--margin-s: expected 0 or more seconds, got {margin_s}")
    if out.exists():  # runs may have been judged by it
        raise UsageError(f"{out} exists; move it, or choose another --out")
    recipe = Recipe(camera, threshold, margin_s, updates, seed)
    trained = train_classifier(datasets, recipe, lambda line: print(printable(line), flush=True))
    trained.write(out)
    held_out = trained.facts.held_out
    print(printable(f"Wrote {out}. On the held-out episodes:"))
    print(
        *(f"  {line}" for line in held_out.figures()), *(f"warning: {d}" for d in held_out.doubts()), sep="\n"
    )


COMMANDS = [classifier]
