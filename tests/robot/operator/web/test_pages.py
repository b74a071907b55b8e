"""What pages may do to a served arm, over real sockets, judged from the driver's log."""

import json
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

from rollwright.cli import main
from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.web import view
from rollwright.robot.operator.web.pages import SILENT_BEATS, Pages
from tests.robot.logged_arm import HZ
from tests.robot.operator.test_terminal import Terminal
from tests.robot.operator.web.served import (
    SLOW_JOG,
    Tab,
    moves_after,
    serve_console,
    until_still,
)
from tests.robot.safety.harness import Harness
from tests.robot.servers import wait_until

NEVER = ("--approve", "never")


@pytest.fixture
def visit():
    tabs = []
    yield lambda url: tabs.append(Tab(url)) or tabs[-1]
    for tab in tabs:
        tab.close()


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.hang_up()


def moving(rig, background):
    env, chunk = rig.running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    return step


def jogging(rig, tab):
    tab.axes = [0, 0, 0]
    tab.order("take_over")
    tab.shows(hand="engaged")
    held = until_still(rig)
    tab.axes = [-1, 0, 0]
    wait_until(lambda: rig.arm.target[0] < held)


def test_only_the_page_in_control_approves_and_any_page_stops(rig, visit, background):
    url = serve_console(rig)
    driver, watcher = visit(url).take_control(), visit(url)
    reset = background(rig.env().reset)
    watcher.approve("start")
    for order in ("take_free_control", "park", "cut_torque"):
        watcher.order(order)
    watcher.settle()
    assert watcher.state["control"] == "other" and watcher.prompt and not rig.arm.events("command", "torque")
    rig.arm.log("asked")
    driver.approve("start")
    reset.result()
    watcher.order("stop")
    driver.shows(title="Stopped")
    watcher.order("release")
    watcher.settle()
    assert rig.status().state == "stopped"
    watcher.take_control().order("release")
    driver.shows(title="Idle", control="other")
    assert len(rig.audit("control")) == 2


def test_an_order_from_an_old_picture_is_dropped_but_a_stop_never_is(rig, visit):
    tab = visit(serve_console(rig)).take_control()
    old = tab.state["now"]
    tab.settle()
    tab.order("stop", seen=old)
    tab.shows(title="Stopped")
    for seen in (old, old + 1e6, None):
        tab.order("release", seen=seen)
    tab.settle()
    assert rig.status().state == "stopped"


def test_a_question_draws_a_long_chunk_with_its_one_spike(rig, visit, background):
    tab, env = visit(serve_console(rig)).take_control(), rig.env()
    reset = background(env.reset)
    rig.arm.log("asked")
    tab.approve("start")
    reset.result()
    chunk = rig.rows(3000)
    chunk[1234, 0] = -0.75
    background(env.step_chunk, chunk)
    wait_until(lambda: tab.prompt and tab.prompt["kind"] == "chunk")
    shoulder = tab.prompt["motion"][0]
    assert len(shoulder["path"]) <= view.MAX_POINTS and min(shoulder["path"]) == -0.75
    assert (shoulder["moves"], shoulder["remark"]) == ("+0.500", "furthest -0.750")
    assert tab.prompt["rows"].endswith("and 2000 more")


@pytest.mark.parametrize("how", ["closed", "silent"])
def test_the_arm_holds_when_its_only_console_is_lost(rig, visit, background, how):
    patience = {"target": "rollwright.cli:main"} if how == "silent" else {}
    url = serve_console(rig, *NEVER, **patience)
    step = moving(rig, background)
    tab = visit(url)
    if how == "closed":
        tab.close()
    tab.silent = True
    info = step.result()[4]
    rig.arm.log("holding")
    assert info["end_reason"] == "fault" and how in info["fault"] and rig.arm.torque


class SlowLink:
    """One page on the state machine, with no socket, so that a test says when each message arrives."""

    def __init__(self):
        self.h, self._sent = Harness().start(), []
        loop = SimpleNamespace(
            backend=SimpleNamespace(teleop=None, view=None, codec=SimpleNamespace(cameras=[])),
            snapshot=lambda: self.h.snapshot,
            send=lambda event, *arguments: event(self.h.machine, self.h.now, *arguments),
            note=lambda event, **details: None,
            store_latch=lambda: None,
        )
        self._pages = Pages(Operator(loop), "arm")
        self._page = self._pages.open("a tablet", self._sent.append, lambda why: None)

    def beat(self, count=1):
        """Returns the time of the last state that the page was sent."""
        for _ in range(count):
            self.h.tick()
            self._pages.beat()
        return json.loads(self._sent[-1])["now"]

    def order(self, order, seen):
        self._pages.receive(self._page, json.dumps({"order": order, "seen": seen}))


def test_a_page_that_was_slow_to_load_is_not_lost_for_the_beats_that_it_missed():
    link = SlowLink()
    first = link.beat()
    link.beat(2 * SILENT_BEATS)
    link.order("beat", first)
    link.beat(SILENT_BEATS // 2)
    assert link.h.snapshot.fault is None
    link.beat(SILENT_BEATS)
    assert "fell silent" in link.h.snapshot.fault


@pytest.mark.parametrize("beats_on_the_way", [0, 5])
def test_a_release_that_is_still_on_its_way_does_not_lift_a_later_stop(beats_on_the_way):
    link = SlowLink()
    link.order("take_control", link.beat())
    link.h.machine.report_fault(link.h.now, "the elbow is blocked")
    seen = link.beat()
    link.h.machine.stop(link.h.now, "somebody else")
    link.beat(beats_on_the_way)
    link.order("release", seen)
    assert link.h.snapshot.stopped_by == "somebody else"
    link.order("release", link.beat())
    assert link.h.snapshot.halt is None


def test_with_a_terminal_a_page_may_go_and_the_terminal_shows_its_answers(rig, visit, terminal, background):
    tab, env = visit(serve_console(rig, terminal=os.ttyname(terminal.slave))).take_control(), rig.env()
    reset = background(env.reset)
    terminal.sees("Enter approves")
    rig.arm.log("asked")
    tab.approve("start")
    reset.result()
    tab.close()
    assert "withdrawn" not in terminal.sees("is gone")
    assert rig.status().state == "running"


@pytest.mark.parametrize(
    ("how", "cause"),
    [("closed", "was closed"), ("silent", "fell silent"), ("unplugged", "unplugged"), ("NaN", "no order"),
     ("too far", "no order"), ("too few", "other joints")],
)  # fmt: skip
def test_a_hand_that_is_lost_in_mid_jog_is_a_fault_though_a_terminal_remains(
    rig, visit, terminal, background, how, cause
):
    patience = {"target": "rollwright.cli:main"} if how == "silent" else {}
    url = serve_console(rig, *NEVER, terminal=os.ttyname(terminal.slave), teleop=SLOW_JOG, **patience)
    step = moving(rig, background)
    tab = visit(url).take_control()
    jogging(rig, tab)
    tab.axes = {"NaN": [np.nan, 0, 0], "too far": [-2, 0, 0], "too few": [-1], "unplugged": None}.get(
        how, tab.axes
    )
    tab.silent = how == "silent"
    if how == "closed":
        tab.close()
    lost_at = time.monotonic()
    assert cause in step.result()[4]["fault"]
    assert moves_after(rig, lost_at) <= 0.3 * HZ and rig.arm.torque


def test_a_jog_keeps_the_arm_until_it_is_handed_back_and_no_other_page_can_take_it(rig, visit, background):
    url = serve_console(rig, *NEVER, teleop=SLOW_JOG)
    driver, watcher = visit(url).take_control(), visit(url)
    step = moving(rig, background)
    jogging(rig, driver)
    driver.axes, watcher.axes = [0, 0, 0], [1, 1, 0]
    for order in ("take_control", "hand_back"):
        watcher.order(order)
    watcher.settle()
    assert until_still(rig) < 0.5 and watcher.state["control"] == "locked" and not step.done()
    watcher.close()
    driver.order("hand_back")
    *_, truncated, info = step.result()
    assert not truncated and info["intervention"][-1]


def test_a_served_env_has_a_page_too_and_a_page_hears_that_the_server_ends(rig, visit):
    tab = visit(serve_console(rig, env={"id": "Pendulum-v1"}))
    env = rig.env()
    env.push_status({"loss": float("nan")})
    tab.settle()
    assert tab.hello["joints"] == [] and [(v["value"], v["text"]) for v in tab.state["values"]] == [
        (None, "nan")
    ]
    rig.server.signal(signal.SIGTERM)
    assert rig.server.wait() == 130
    assert wait_until(lambda: tab.socket.close_reason) == "The server has ended."


def serve_with_a_broken_page():
    state = view.state
    view.state = lambda robot: 1 / 0 if robot.client.task else state(robot)
    main()


def test_a_web_server_that_fails_stops_the_arm_and_says_why(rig, visit):
    url = serve_console(rig, *NEVER, target=f"{__name__}:serve_with_a_broken_page")
    env = rig.running()
    visit(url)
    env.set_task("fold")
    assert rig.server.wait() == 1 and rig.arm.torque
    assert "web server failed with ZeroDivisionError" in rig.audit("stop")[0]["by"]
