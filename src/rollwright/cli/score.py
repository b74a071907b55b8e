"""`rollwright score`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from rollwright.errors import UsageError


def score(
    video: Annotated[Path, typer.Argument(metavar="VIDEO", help="A recording of the task being done.")],
    task: Annotated[str, typer.Option(metavar="TEXT", help="The instruction.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A hub name or a folder. Default: Qwen3-VL-8B-Instruct."),
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="An OpenAI-style server.")] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your own score(frames, instruction).")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="A local model's torch device.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="As reward.prompt.")] = None,
    wrong_task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The third control's instruction.")
    ] = None,
    frames: Annotated[
        int, typer.Option(metavar="N", min=2, max=1000, help="Evenly spaced frames to score.")
    ] = 16,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the curves here.")] = None,
) -> None:
    """Show a video's progress curve beside three controls: frozen, reversed and a wrong instruction.

    It raises a doubt unless the video's score rises with time and gains twice what each control does. A doubt
    still exits 0.
    """
    from pydantic import ValidationError

    from rollwright.files import write_json
    from rollwright.vlm.assembly import open_backend
    from rollwright.vlm.controls import WRONG_TASK, score_with_controls
    from rollwright.vlm.pictures import sample_video
    from rollwright.vlm.spec import RewardSpec

    wrong_task = WRONG_TASK if wrong_task is None else wrong_task
    if not task.strip() or not wrong_task.strip() or task == wrong_task:
        raise UsageError("--task and --wrong-task must be two different instructions")
    if json is not None and json.resolve() == video.resolve():
        raise UsageError("--json would overwrite the video")
    try:
        spec = RewardSpec(model=model, url=url, scorer=scorer, device=device, prompt=prompt, timeout_s=600)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"--{key}: " for key in fault["loc"])
        raise UsageError(where + fault["msg"].removeprefix("Value error, ")) from None
    sampled = sample_video(video, frames)
    backend = open_backend(spec, scorer, Path.cwd())
    curves = score_with_controls(
        backend, spec, sampled, task, wrong_task, lambda line: print(line, file=sys.stderr)
    )
    print(curves.table())
    if json is not None:
        write_json(json, curves.to_json())


COMMANDS = [score]
