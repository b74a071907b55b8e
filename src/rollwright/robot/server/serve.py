"""`rollwright serve`: puts the parts together, and takes them down without dropping the arm."""

from __future__ import annotations

import contextlib
import secrets
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.errors import RobotError
from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.label_keys import TERMINAL
from rollwright.robot.operator.terminal import Console
from rollwright.robot.protocol.addresses import is_loopback, join_address
from rollwright.robot.protocol.v1 import pb
from rollwright.robot.protocol.wire import write_space
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Approve, Note, SafetyRules
from rollwright.robot.server.archive import FrameArchive
from rollwright.robot.server.audit import AuditLog
from rollwright.robot.server.backends import Backend, DriverBackend, EnvBackend, explain
from rollwright.robot.server.control_loop import WATCH_S, ControlLoop
from rollwright.robot.server.service import Service, bind
from rollwright.robot.server.state_folder import (
    Latch,
    given_token,
    make_token,
    state_folder,
    stored_token,
    token_path,
)

if TYPE_CHECKING:
    from rollwright.robot.operator.web.server import WebConsole

_QUIT_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_SUSPEND_SIGNALS = ("SIGTSTP", "SIGTTIN", "SIGTTOU")  # a suspended server could not stop its robot
_CLOSE_S = 10.0


def serve(
    path: Path, host: str, port: int, approve: Approve | None, web_port: int | None, web_name: str | None
) -> int:
    """Serve until a signal comes. Returns 130, or 1 if the arm is left holding or the console failed.

    End the process with `os._exit`: a driver's exit hooks may cut torque.
    """
    file, console = RobotFile(path), Console()
    server, port = bind(file, host, port)  # first, so that a busy port is found before a device is opened
    web = _web_console(file, host, web_port, web_name)
    control = ThreadPoolExecutor(1, "control")
    backend, rules, latch = _open(file, approve, console, control, console.has_terminal or web is not None)
    token = required_token(host, rules.hardware)
    if token and not given_token():
        console.say(f"clients on other machines need ROLLWRIGHT_TOKEN set to the token in {token_path()}")
    if file.spec.tls is None and not is_loopback(host):
        exposed = "the token, the console's secret" if web else "the token"
        console.say(f"warning: without `tls`, {exposed} and the cameras cross the network unencrypted")

    boot_id, spec = secrets.token_hex(8), file.spec
    name = f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-{boot_id[:6]}.jsonl"
    audit = AuditLog(
        file.beside(spec.audit_log) if spec.audit_log else state_folder() / "audit" / name, console.say
    )
    archive = FrameArchive(file.beside(spec.save_frames), console.say) if spec.save_frames else None

    def log(note: Note) -> None:
        audit.add(note)
        console.say(note)
        if web:
            web.say(note)

    stopped = latch.read()
    loop = ControlLoop(Machine(rules, boot_id, stopped), backend, latch, log)
    service = Service(loop, _describe(file, backend, rules, boot_id), token, archive)
    server.add_generic_rpc_handlers([service])
    loop.note("start", file=str(file.path), boot_id=boot_id, port=port, approve=rules.approve)
    console.say(
        f"{'hardware' if rules.hardware else 'simulator'}, approve {rules.approve}; audit log: {audit.path}"
    )
    if stopped:
        loop.note("stop", by=f"{stopped}, before this start")

    signals: list[int] = []  # a handler may take no lock: it can interrupt the thread that holds it
    for number in _QUIT_SIGNALS:
        if number != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, number), lambda received, _: signals.append(received))
    for number in _SUSPEND_SIGNALS:
        signal.signal(getattr(signal, number), signal.SIG_IGN)
    sys.setswitchinterval(0.001)  # Python's 5 ms, spent waiting for a busy thread, is a good part of a tick

    def hang_up() -> None:
        loop.note("warning", message="the terminal is gone, and with it the stop key")
        signals.append(signal.SIGHUP)

    operator = Operator(loop)
    console.start(operator, hang_up)
    try:
        if console.has_terminal:
            operator.join(TERMINAL)
        if web:
            web.start(operator)
        control.submit(loop.run)
        server.start()
        print(f"listening on {join_address(host, port)}", flush=True)
        if web:
            print(f"console at {web.url}", flush=True)
        console.begin_status()
        trouble = _supervise(loop, service, signals, console, web)
        code = _take_down(loop, control, server, console)
        return 1 if trouble else code
    finally:
        if web:
            web.close()
        if archive:
            archive.close()
        audit.close()
        console.close()


def required_token(host: str, hardware: bool) -> str | None:
    """Only a simulator on loopback can do without one."""
    return given_token() or (make_token() if hardware or not is_loopback(host) else None)


def _web_console(file: RobotFile, host: str, port: int | None, name: str | None) -> WebConsole | None:
    if port is not None:
        require("websockets.asyncio.server", "web")
        require("PIL.Image", "web")
        from rollwright.robot.operator.web.server import WebConsole

        return WebConsole(file, host, port, name, given_token() or stored_token())
    if (teleop := file.spec.teleop) and teleop.type in ("keyboard", "gamepad"):
        raise file.error("teleop", f"the {teleop.type} is read by the console's page: add --web")
    if name is not None:
        raise UsageError("--web-name names the console's page: add --web")
    return None


def _describe(file: RobotFile, backend: Backend, rules: SafetyRules, boot_id: str) -> Any:
    names, units = file.joints(backend.device) if isinstance(backend, DriverBackend) else ([], [])
    description = pb.Description(
        boot_id=boot_id,
        joint_names=names,
        units=units,
        control_hz=rules.control_hz,
        hardware=rules.hardware,
        seedable=backend.seedable,
        ticks=True,
        teleop=rules.teleop,
        unpaced=not rules.paced,
    )
    write_space(description.observation_space, backend.device.observation_space)
    write_space(description.action_space, backend.device.action_space)
    return description


def _open(
    file: RobotFile, approve: Approve | None, console: Console, control: ThreadPoolExecutor, attended: bool
) -> tuple[Backend, SafetyRules, Latch]:
    def checked(rules: SafetyRules) -> SafetyRules:
        if rules.needs_operator and not attended:
            raise UsageError(
                "approvals, `between_episodes: wait`, `ask_success`, `rubric` and `reward: operator` need an "
                "operator, and standard input is not a terminal; "
                "run the server in one, add --web, or pass --approve never"
            )
        return rules

    def claimed(hardware: bool) -> Latch:
        latch = Latch(file.names(hardware))
        if hardware:
            latch.claim()
        return latch

    if file.spec.env:
        rules = checked(file.rules(None, False, approve))
        # Built where it will be stepped: a renderer belongs to one thread.
        return EnvBackend(control.submit(file.build_env).result()), rules, claimed(False)
    if file.spec.home is None:
        raise file.error("home", "required to serve a driver; `rollwright check` prints the arm's pose")
    factory, latch = file.driver_factory(), None
    known = isinstance(factory, type) or file.spec.hardware  # a function does not show what it will make
    if known and file.is_hardware(factory):  # refuse before the device is opened
        checked(file.rules(None, True, approve))
        latch = claimed(True)
    driver = file.build_driver()
    hardware, limits = file.is_hardware(driver), file.limits(driver)
    if warning := file.kind_warning(driver):
        console.say(f"warning: {warning}")
    rules = checked(file.rules(limits, hardware, approve))
    return DriverBackend(driver, limits, file), rules, latch or claimed(hardware)


def _supervise(
    loop: ControlLoop, service: Service, signals: list[int], console: Console, web: WebConsole | None
) -> str | None:
    """Returns what went wrong with the console. That stops the arm and ends the server: after a release, the
    arm would move with nobody able to stop it."""
    handled, trouble = 0, None
    while not loop.end_if_finished():
        time.sleep(WATCH_S)
        loop.supervise()
        service.end_idle_sessions()
        if len(signals) > handled:
            if handled:
                console.say("still parking; press s to stop the arm where it is")
            handled = len(signals)
            loop.send(Machine.shut_down)
        if not trouble and (
            trouble := console.trouble(quitting=bool(signals)) or (web.trouble() if web else None)
        ):
            loop.send(Machine.stop, f"the console, whose {trouble}")
            loop.send(Machine.shut_down)
    return trouble


def _take_down(loop: ControlLoop, control: ThreadPoolExecutor, server: Any, console: Console) -> int:
    robot = loop.snapshot()
    may_close = robot.may_close
    holding = robot.torque or robot.fault is not None or (robot.reading.held is not None and not may_close)
    server.stop(grace=0.5).wait(2)
    if loop.snapshot().stopped_by:  # the console's write may still be under way
        with contextlib.suppress(RobotError):  # it has warned
            loop.store_latch()
    loop.close_teleop()
    if may_close:
        try:
            control.submit(loop.backend.close).result(_CLOSE_S)
        except Exception as error:
            loop.note("warning", message=f"close() failed: {explain(error)}")
    elif loop.rules.limits:
        console.say(
            "the arm is NOT parked, so its torque is left as it is and the driver is not closed; "
            "support the arm before you cut its power"
        )
    loop.note("exit", closed=may_close)
    return 1 if holding else 130
