"""The console, through a real pseudo-terminal."""

import os
import re
import signal
import termios
import time

import pytest
from pexpect.fdpexpect import fdspawn

from rollwright import timing
from rollwright.cli import main
from rollwright.robot.operator import terminal as terminal_module
from rollwright.robot.operator.terminal import Console
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Chunk, Prompt, SafetyRules
from tests.robot.rig import Relay
from tests.robot.servers import wait_until


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.screen = fdspawn(self.master, encoding="utf-8", timeout=60)
        self.open = True

    def sees(self, text):
        """What was shown up to and including `text`."""
        self.screen.expect_exact(text)
        return self.screen.before + text

    def types(self, keys):
        os.write(self.master, keys.encode())

    def approves(self, question):
        shown = self.sees(question) + self.sees("\n")
        self.types("\r")
        self.sees("approved")
        return shown

    def hang_up(self):
        if self.open:
            self.open = False
            os.close(self.slave)
            self.screen.close()


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.hang_up()


@pytest.fixture
def start(rig, terminal, background):
    """An episode that the operator has let begin."""

    def start(*flags, route=lambda address: address, **settings):
        rig.serve(flags, os.ttyname(terminal.slave), **settings)
        env = rig.env(route(rig.address), episode_duration_s=600)
        reset = background(env.reset)
        terminal.sees("Turn torque on and move home?")
        rig.arm.log("asked")
        terminal.approves("Enter approves")
        reset.result()
        return env

    return start


def test_a_runs_status_is_shown_before_its_first_move(rig, terminal, background):
    slot = rig.serve(("--approve", "first"), os.ttyname(terminal.slave)).slot()
    slot.push_status({}, "exploration noise: 0.005 rad")
    reset = background(slot.reset, [True])
    shown = terminal.approves("Turn torque on")
    reset.result()
    assert "status: exploration noise: 0.005 rad" in shown


def test_a_prompt_shows_the_chunk_the_clock_the_task_the_values_and_the_motion(
    rig, terminal, start, background
):
    env = start("--approve", "every")
    step = background(env.step_chunk, rig.rows(7))
    shown = terminal.approves("Run chunk 1?")
    for fact in (
        "chunk 1 of episode 1: 7 rows",
        "0.0 s used, 600.0 s left",
        "task: --",
        "values: --",
        "status: --",
    ):
        assert fact in shown
    assert "shoulder 0.000 0.500 +0.500 +0.500 elbow 0.000 -0.400 -0.400 -0.400" in " ".join(shown.split())
    assert len(step.result()[4]["executed"]) == 7

    env.set_task("fold\x1b[2J the\r\ntowel\u202e")
    env.push_status({"top_reward_score": -19.2, "\x1b]0;x\x07": 1}, text="baseline\x9b reset")
    step = background(env.step_chunk, rig.rows(2, goal=(0.4321, -0.4)))
    shown = terminal.sees("Run chunk 2?")
    assert r"task: fold\x1b[2J the\r\ntowel\u202e" in shown and r"status: baseline\x9b reset (" in shown
    assert "top_reward_score: -19.2 (" in shown and "s ago)" in shown
    assert not set("\x1b\x07\x9b\u202e") & set(shown)
    terminal.types("a")
    terminal.sees("0.4321")
    terminal.types("x")
    *_, truncated, info = step.result()
    assert truncated and info["end_reason"] == "rejected" and info["executed"].shape == (0, 3)
    wait_until(lambda: rig.audit("reject"))
    assert [line["kind"] for line in rig.audit("approve", "reject")] == ["start", "chunk", "chunk"]


def test_an_early_enter_ctrl_d_and_special_keys_approve_nothing(rig, terminal, start, background):
    env = start()  # hardware's default: the first chunk
    terminal.types("\r\r\rty")
    terminal.sees("Cut torque?")
    terminal.types("n")
    terminal.sees("unchanged")
    step = background(env.step_chunk, rig.rows(3))
    terminal.sees("Run chunk 1?")
    terminal.types("\x04yt")
    terminal.sees("Cut torque?")
    terminal.types("\x1b[H")
    terminal.sees("unchanged")
    assert rig.tags() == [] and not step.done()
    time.sleep(0.2)  # or this Enter could be the early one, held down
    terminal.types("\r")
    step.result()
    env.step_chunk(rig.rows(3))
    assert rig.tags() == [1, 2, 3, 4, 5, 6]


def test_enter_does_not_power_an_arm_that_was_moved_with_the_question_open(rig, terminal, background):
    reset = background(rig.serve((), os.ttyname(terminal.slave)).env().reset)
    terminal.sees("Turn torque on and move home?")
    rig.arm.pose[0] = 0.6
    terminal.sees("shoulder has moved")
    shown = terminal.sees("Turn torque on and move home?")
    assert "withdrawn" in shown and "shoulder 0.600 0.000" in " ".join(shown.split())
    rig.arm.log("asked")
    terminal.approves("Enter approves")
    reset.result()


def test_a_chunk_whose_client_is_gone_is_withdrawn(rig, terminal, start, background):
    relay = None

    def relayed(address):
        nonlocal relay
        relay = Relay(address)
        return relay.address

    background(start(route=relayed).step_chunk, rig.rows(3))
    terminal.sees("Run chunk 1?")
    relay.close()
    terminal.sees("withdrawn")
    terminal.types("\rt")
    terminal.sees("Cut torque?")
    assert rig.tags() == []


@pytest.mark.parametrize("how", ["Ctrl+C", "end of file"])
def test_ending_at_a_prompt_approves_nothing_and_parks(rig, terminal, start, background, how):
    env = start("--approve", "every")
    first = background(env.step_chunk, rig.rows(5))
    terminal.approves("Run chunk 1?")
    first.result()
    step = background(env.step_chunk, rig.rows(5))
    terminal.sees("Run chunk 2?")
    if how == "Ctrl+C":
        terminal.types("\x03")
    else:
        terminal.hang_up()
    assert rig.server.wait() == 130 and rig.is_parked()
    assert step.result()[4]["end_reason"] == "shutdown" and rig.tags() == [1, 2, 3, 4, 5]
    assert terminal.open or "the terminal is gone" in str(rig.audit("warning"))
    assert not terminal.open or termios.tcgetattr(terminal.slave)[3] & termios.ECHO


@pytest.mark.parametrize("key", ["s", " ", "S"])
def test_stop_works_at_a_prompt_and_outranks_an_enter_typed_with_it(rig, terminal, start, background, key):
    step = background(start().step_chunk, rig.rows(3))
    terminal.sees("Run chunk 1?")
    terminal.types(f"\r{key}")
    terminal.sees("STOPPED by the operator")
    assert step.result()[4]["end_reason"] == "stopped" and rig.tags() == []


def test_the_operator_can_stop_release_park_and_cut_torque(rig, terminal, start, background):
    env, chunk = start(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    terminal.approves("Run chunk 1?")
    rig.until_running(chunk[5:])
    terminal.types("s")
    step.result()
    rig.arm.log("stopped")
    terminal.types("h")
    terminal.sees("release the halt first")
    rig.arm.log("releasing")
    terminal.types("r")
    terminal.sees("released")
    reset = background(env.reset)
    terminal.sees("Move the arm home?")
    rig.arm.log("asked")
    terminal.types("h")
    terminal.sees("torque off")
    assert rig.is_parked() and reset.exception().code == "parked"

    reset = background(env.reset)
    terminal.approves("Turn torque on")
    reset.result()
    step = background(env.step_chunk, rig.rows(5))
    terminal.approves("Run chunk 1?")
    step.result()
    terminal.types("t")
    terminal.sees("will FALL")
    rig.arm.log("cut")
    terminal.types("y")
    terminal.sees("who cut torque")
    terminal.sees("torque off")
    assert not rig.arm.torque and rig.arm.pose[0] > 0.4 and rig.status().state == "stopped"


def test_stop_works_while_the_screen_takes_no_output(rig, terminal, background):
    rig.serve(terminal=os.ttyname(terminal.slave))
    env, chunk = rig.running(), rig.rows(4000)
    for number in range(60):  # more than a terminal's buffer, and nobody reads it
        env.set_task(f"{number:x>2000}")
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    terminal.types("s")
    assert step.result()[4]["end_reason"] == "stopped"


def test_a_run_that_the_operator_stopped_goes_on_only_at_g(rig, terminal, background):
    slot = rig.serve(terminal=os.ttyname(terminal.slave)).slot(chunk=2)
    slot.reset([True])
    terminal.types("s")
    terminal.sees("runs are paused")
    rig.arm.log("stopped")
    reset = background(slot.reset, [True])
    terminal.types("g")
    terminal.sees("not resuming")
    rig.arm.log("releasing")
    terminal.types("r")
    terminal.sees("refused: runs are paused")
    rig.arm.log("asked")
    terminal.types("g")
    terminal.sees("resumed by the operator")
    reset.result()


def test_the_last_line_shows_the_state_live_and_leaves_nothing_behind(rig, terminal, background):
    termios.tcsetwinsize(terminal.slave, (24, 70))
    slot = rig.serve(terminal=os.ttyname(terminal.slave)).slot(chunk=2, episode_duration_s=600)
    terminal.sees("[ Idle")
    slot.push_progress(2, 5, 1)
    slot.reset([True])
    status = "[ Policy in control | episode 3 of 5 | clock 0.0 s of 600 | success 1 of 2 (50%) ]"[:69]
    terminal.sees(status + "\r")
    terminal.types("s")
    assert terminal.sees("STOPPED").startswith(" " * 69 + "\r")
    terminal.sees("[ Stopped")


class Leader:
    def read(self, observation, proposed):
        return None


def test_the_operator_takes_over_and_hands_back_by_key(rig, terminal, background):
    teleop = {"target": f"{__name__}:Leader"}
    rig.serve(terminal=os.ttyname(terminal.slave), teleop=teleop, still_cameras=["image"])
    env, chunk = rig.running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    terminal.types("o")
    terminal.sees("[ Operator in control")
    rig.arm.log("hand_on")
    terminal.types("p")
    terminal.sees("has let go")
    assert step.result()[4]["intervention"][-1]


def serve_with_a_broken_console():
    """The key `q` kills the key thread, and a task the print thread."""
    press, line = Console._press, terminal_module.note_line
    Console._press = lambda self, key: 1 / 0 if key == "q" else press(self, key)
    terminal_module.note_line = lambda note, is_arm: 1 / 0 if note.event == "task" else line(note, is_arm)
    main()


@pytest.mark.parametrize(
    "what", ["key thread died of Zero", "print thread died of Zero", "terminal was reset"]
)
def test_a_console_that_can_no_longer_stop_the_arm_stops_it_and_says_why(rig, terminal, background, what):
    command = "serve", rig.write(), "--approve", "never", "--port", 0
    target = f"{__name__}:serve_with_a_broken_console"
    rig.server = rig.spawn(*command, target=target, terminal=os.ttyname(terminal.slave))
    rig.address = wait_until(lambda: re.search(r"listening on (\S+)\n", rig.server.output()))[1]
    env, chunk = rig.running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    if what.startswith("key"):
        terminal.types("q")
    elif what.startswith("print"):
        background(env.set_task, "fold")
    else:
        mode = termios.tcgetattr(terminal.slave)
        mode[3] |= termios.ICANON
        termios.tcsetattr(terminal.slave, termios.TCSANOW, mode)
    terminal.sees(f"STOPPED by the console, whose {what}")
    rig.arm.log("stopped")
    assert rig.server.wait() == 1 and rig.arm.torque and rig.arm.events("close") == []
    wait_until(step.done)
    assert what in rig.audit("stop")[0]["by"] and rig.serve().status().state == "stopped"


class LongQuestion:
    """An operator interface whose question is longer than a terminal's buffer. It prints what it is told."""

    prompt = Prompt(1, "chunk", chunk=Chunk([0], "", 1, 1))

    def snapshot(self):
        robot = Machine(SafetyRules(limits=None), "").snapshot(0)
        return robot._replace(prompt=self.prompt, chunks="9" * 200_000)

    def __getattr__(self, action):
        return lambda *arguments, **_: print(action, *arguments, flush=True)


def ask_a_long_question():
    Console().start(LongQuestion(), hang_up=print)
    signal.pause()


def test_stop_works_while_a_question_is_stuck_half_way_to_the_screen(rig, terminal):
    console = rig.spawn(target=f"{__name__}:ask_a_long_question", terminal=os.ttyname(terminal.slave))
    terminal.sees("Run chunk 9")
    terminal.types("xr")  # the `x` answers nothing yet
    wait_until(console.output)
    terminal.types("s")
    wait_until(lambda: "stop" in console.output())
    terminal.sees("a shows all actions")
    terminal.types("x")
    wait_until(lambda: "decide" in console.output())
    assert console.output().splitlines() == ["release", "stop", "decide 1"]


@pytest.mark.parametrize("key", "kfn")
def test_the_operators_label_is_the_episodes_success(rig, terminal, start, background, key):
    env = start(ask_success=True)
    env.set_episode_timing(duration_s=0.1)
    step = background(env.step_chunk, rig.rows(100))
    terminal.approves("Run chunk 1?")
    terminal.sees("Did episode 1 succeed?")
    terminal.types(f"\ry{key}")
    info = step.result()[4]
    assert (info["end_reason"], info["is_success"]) == ("time_limit", key == "k")


def test_training_asks_again_after_a_rejected_chunk(rig, terminal, background):
    slot = rig.serve((), os.ttyname(terminal.slave)).slot(chunk=2, training=True)
    reset = background(slot.reset, [True])
    terminal.approves("Turn torque on")
    reset.result()
    slot.send(rig.rows(2)[None])
    terminal.sees("Run chunk 1?")
    terminal.types("n")
    step = slot.receive()
    assert (step.ticks[0], step.truncated[0], step.infos[0]["end_reason"]) == (0, True, "rejected")
    reset = background(slot.reset, [True])
    terminal.approves("Move the arm home?")
    terminal.approves("Turn torque on")
    reset.result()
    slot.send(rig.rows(2)[None])
    terminal.approves("Run chunk 1?")
    assert slot.receive().ticks[0] == 2 and rig.tags() == [3, 4]
    assert {"approval", "network", "motion"} <= {path.rpartition("/")[2] for path in timing.snapshot()}
