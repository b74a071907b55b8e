"""`init`, `check`, `run` and `collect`."""

from __future__ import annotations

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollwright.cli.printing import format_number, say
from rollwright.errors import UsageError

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Dotted overrides, such as shared.env.num_envs=4."),
]


class Starter(StrEnum):
    experiment = "experiment"
    teach = "teach"
    lerobot = "lerobot"
    gate = "gate"


def init(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="[PATH]",
            help="The file to write; for teach and lerobot, the folder. Each starter has its own default.",
            show_default=False,
        ),
    ] = Path("experiment.yaml"),
    starter: Annotated[
        Starter,
        typer.Option(
            help="experiment: CartPole, as experiment.yaml. teach: a simulated arm that learns from a hand. "
            "lerobot: a LeRobot arm with a leader. gate: bounds for your trainer's logs."
        ),
    ] = Starter.experiment,
) -> None:
    """Write commented files to start from. Overwrites nothing."""
    from rollwright.experiment.file.starter import write_starter

    source = context.get_parameter_source("file")
    say(write_starter(None if source and source.name == "DEFAULT" else file, starter.value), sys.stdout)


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file or a robot file.")],
    overrides: Overrides = None,
) -> None:
    """Validate a file and the env, policy or driver that it names. Moves nothing."""
    from rollwright.cli.progress import PlainProgress
    from rollwright.config.document import read_document
    from rollwright.experiment.check import check_experiment
    from rollwright.experiment.file.plan import read_experiment_file
    from rollwright.robot.server.check import check_robot_file, is_robot_file

    if is_robot_file(read_document(file)):
        if overrides:
            raise UsageError(f"{file} is a robot file, which takes no overrides")
        say("\n".join(check_robot_file(file)), sys.stdout)
    elif errors := check_experiment(read_experiment_file(file, overrides or ()), PlainProgress()):
        raise typer.Exit(2 if any(isinstance(error, UsageError) for error in errors) else 1)
    else:
        say(f"{file} is valid", sys.stdout)


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output folder, never overwritten. Default: results/<name>."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue what the output folder holds.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Runs at a time. Default: 1, or with --ray as many as fit."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN[:SEED]", help="Add just this run to the output folder. Repeatable."),
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Write each run's trace.json, for Perfetto.")
    ] = False,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="For a debugger: no isolation, time limits or retries.")
    ] = False,
    report: Annotated[bool, typer.Option("--report/--no-report", help="Write report.html.")] = True,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="With several runs, print each one's timers and warnings.")
    ] = False,
) -> None:
    """Train, evaluate, time and gate the runs of an experiment file."""
    from rollwright.cli.progress import LiveProgress, PlainProgress
    from rollwright.cli.summary import print_files
    from rollwright.experiment.file.plan import read_experiment_file
    from rollwright.experiment.runner import Options, run_experiment

    options = Options(out, resume, jobs, only or (), ray, trace, in_process, report)
    plan = read_experiment_file(file, overrides or ())
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not in_process
    with LiveProgress(verbose) if live else PlainProgress(verbose) as progress:
        outcome = run_experiment(plan, options, progress, progress.stop)
        print_files(outcome)
    if outcome.interrupted:
        say("interrupted; the same command with --resume continues", sys.stderr)
        raise typer.Exit(130)
    raise typer.Exit(2 if outcome.mistakes else 0 if outcome.passed else 1)


def collect(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An experiment's output folder.")],
    unblind: Annotated[
        bool,
        typer.Option("--unblind", help="Show a blind trial that has not ended. It is then open for good."),
    ] = False,
) -> None:
    """Rebuild an experiment's merged files from its run folders. A missing run fails."""
    from rollwright.cli.progress import PlainProgress
    from rollwright.cli.summary import print_files
    from rollwright.experiment.collect import collect

    outcome = collect(folder, PlainProgress(), unblind)
    print_files(outcome)
    raise typer.Exit(0 if outcome.passed else 1)


def play(
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="CHECKPOINT", help="A run's folder, its checkpoint folder, or a file in that."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the run's env, such as env.kwargs.g=5."),
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many to play.")] = 3,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=2**32 - 1,
            metavar="N",
            help="Default: the run's, which gives its evaluation's episodes.",
        ),
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a video of each episode, and open no window.")
    ] = None,
) -> None:
    """Watch a checkpoint play its run's env. Never moves a robot."""
    from rollwright.experiment.play import play_checkpoint

    for line in play_checkpoint(checkpoint, overrides or (), episodes, seed, video):
        reward = "unknown" if line["reward"] is None else format_number(line["reward"])
        outcome = {True: ", success", False: ", failure", None: ""}[line["success"]]
        file = f", {video / Path(line['video']).name}" if video and "video" in line else ""
        say(f"episode {line['index']}: reward {reward}, {line['length']:,} steps{outcome}{file}", sys.stdout)


COMMANDS = [init, check, run, collect, play]
