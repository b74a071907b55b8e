"""serve, stop, release and link."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import traceback
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from rollwright.errors import RollwrightError, UsageError
from rollwright.text import printable

Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="The robot server, as HOST:PORT.")]
WEB_PORT = 8051


class ServeCommand(TyperCommand):
    """Lets `--web` stand without its port, which Typer has no way to declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"--web={WEB_PORT}" if word == "--web" and not after.lstrip("-").isdecimal() else word
            for word, after in itertools.pairwise([*args, ""])
        ]
        return super().parse_args(ctx, filled)


class Approval(StrEnum):
    first = "first"
    every = "every"
    never = "never"


def serve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The robot file.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 50051,
    approve: Annotated[
        Approval | None,
        typer.Option(help="Which chunks the operator approves. Default: first on hardware, else never."),
    ] = None,
    web: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="[PORT]",
            help=f"Also serve the console as a web page, by default on port {WEB_PORT}. 0 picks a free one.",
        ),
    ] = None,
    web_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The host name by which browsers reach the page, if not its own."),
    ] = None,
) -> None:
    """Host a robot, or a Gymnasium env, for a remote client. Starting moves nothing."""
    code = 1
    try:
        from rollwright.robot.server import serve as server

        code = server.serve(file, host, port, approve.value if approve else None, web, web_name)
    except RollwrightError as error:
        code = 2 if isinstance(error, UsageError) else 1
        print("error:", printable(str(error), keep="\n"), file=sys.stderr)
    except KeyboardInterrupt:
        code = 130
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)  # however it ends, no exit hook of a driver may run: it could cut torque


def stop(address: Address) -> None:
    """Halt a robot until it is released. Exits 0 only once the halt is confirmed."""
    from rollwright.robot.client.connection import Connection

    with Connection(address) as connection:
        try:
            connection.call("Stop")
        except RollwrightError as error:
            raise RollwrightError(f"the halt is NOT confirmed: {error}") from None
    print("stopped: nothing moves until `rollwright release`")


def release(
    address: Address,
    let_runs_move: Annotated[
        bool, typer.Option("--let-runs-move", help="Also let paused runs go on: the arm WILL move.")
    ] = False,
) -> None:
    """Lift a robot's stop or fault. By itself this moves nothing."""
    from rollwright.robot.client.connection import Connection, own_name
    from rollwright.robot.protocol.v1 import pb

    with Connection(address) as connection:
        halted = connection.call("Describe").status.state in ("stopped", "fault")
        connection.call("Release", pb.Caller(name=own_name(), let_runs_move=let_runs_move))
    print(
        ("released" if halted else "there was no halt to release")
        + ("; runs may move the arm" if let_runs_move else "")
    )


def link(address: Address) -> None:
    """Measure latency and throughput to a robot, against what its cameras need. Moves nothing."""
    from rollwright.robot.client.connection import Connection
    from rollwright.robot.client.link import measure_link

    with Connection(address) as connection:
        print(*measure_link(connection).lines(), sep="\n")


COMMANDS = [serve, stop, release, link]
CLASSES: dict[object, type[TyperCommand]] = {serve: ServeCommand}
