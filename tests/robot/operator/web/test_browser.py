"""The page in a real Chromium, on a served arm, judged from the driver's log."""

import contextlib
import itertools
import json
import shutil
import signal
import time
from urllib.parse import urlsplit

import numpy as np
import pytest

from rollwright.datasets import Dataset
from tests.robot.logged_arm import HZ
from tests.robot.operator.web.served import SLOW_JOG, Tab, moves_after, serve_console, until_still
from tests.robot.rig import SIMULATOR, Relay
from tests.robot.servers import rollwright, wait_until

pytestmark = pytest.mark.slow
api = pytest.importorskip("playwright.sync_api")

NEVER = ("--approve", "never")
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
# Playwright's pages always have the focus and are never hidden, and it has no gamepad.
HIDE = """Object.defineProperty(document, "hidden", {value: true});
          document.dispatchEvent(new Event("visibilitychange", {bubbles: true}))"""
BLUR = "dispatchEvent(new Event('blur'))"
PAD = """const buttons = Array.from({length: 17}, () => ({pressed: false, value: 0}));
         window.pad = {index: 0, connected: true, mapping: "standard", axes: [0, 0, 0, 0], buttons};
         navigator.getGamepads = () => [pad];"""
TAP_STOP = """new Promise((done) => {
    pad.buttons[1].pressed = true;
    setTimeout(() => done(pad.buttons[1].pressed = false), 40)})"""
TYPE_AT_ONCE = """(keys) => [...keys].forEach((key) =>
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})))"""
IS_BLANK = "(canvas) => canvas.getContext('2d').getImageData(0, 0, 8, 8).data.every((byte) => !byte)"


@pytest.fixture(scope="module")
def browser():
    from tests.robot.operator.web.chromium import chromium

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Any error, dialog, breach of the policy or request for another place fails the test."""
    faults, pages = [], []

    def visit(url, script="", **options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
        pages.append(page)
        page.set_default_timeout(60_000)
        page.add_init_script(script)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        page.locator("#park:enabled").wait_for()
        return page

    yield visit
    for page in pages:
        page.close()
    assert [fault for fault in faults if not fault.startswith("WebSocket connection to")] == []


def shows(page, selector, text):
    api.expect(page.locator(selector)).to_contain_text(text, timeout=60_000)


def button(page, name):
    return page.get_by_role("button", name=name)


def press_until(page, key, condition):
    """The page takes no key but stop while a loaded machine makes it doubt its connection."""
    wait_until(lambda: condition() or page.keyboard.press(key) or page.wait_for_timeout(200))


def titled(page, text):
    return lambda: text in page.locator("#state").text_content()


def hold(page, name, condition):
    def held():
        if not page.locator(".jog .held").count():
            page.mouse.up()
            button(page, name).hover()
            page.mouse.down()
            page.wait_for_timeout(50)
        return condition()

    wait_until(held)


def running(rig, background):
    env, chunk = rig.running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    return step


def test_an_operator_approves_takes_over_jogs_stops_releases_and_closes_the_page_in_mid_jog(
    rig, visit, background
):
    url = serve_console(rig, teleop=SLOW_JOG)
    page, env = visit(url), rig.env()
    watcher = Tab(url)  # so that the page is not the only console

    def begin():
        reset = background(env.reset)
        shows(page, "#question", "home?")
        rig.arm.log("asked")
        press_until(page, "Enter", reset.done)
        chunk = rig.rows(4000)
        step = background(env.step_chunk, chunk)
        shows(page, "#question", "Run chunk 1?")
        shows(page, "#paths", "+0.500")
        assert rig.arm.target[2] < chunk[0, 2]
        button(page, "Approve").click()
        rig.until_running(chunk[10:])
        button(page, "Take over").click()
        shows(page, "#state", "Operator in control")
        assert until_still(rig) == 0.5
        rig.arm.log("void", first=chunk[0, 2].item(), last=chunk[-1, 2].item())
        return step

    step = begin()
    hold(page, "Lower shoulder", lambda: rig.arm.target[0] < 0.48)
    page.mouse.up()
    held = until_still(rig)
    shows(page, ".joint .goal >> nth=0", f"{held:.3f}")
    press_until(page, "p", step.done)
    info = step.result()[4]
    assert info["executed"][info["intervention"]][-1, 0] == held and not info["intervention"][0]

    chunk = rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    button(page, "STOP").click()
    shows(page, "#state", "Stopped")
    rig.arm.log("stopped")
    assert step.result()[4]["end_reason"] == "stopped"
    rig.arm.log("releasing")
    button(page, "Release").click()
    shows(page, "#state", "Idle")

    step = begin()
    hold(page, "Lower shoulder", lambda: rig.arm.target[0] < 0.48)
    page.close()
    lost_at = time.monotonic()
    assert "the hand is lost" in step.result()[4]["fault"]
    rig.arm.log("holding")
    assert moves_after(rig, lost_at) <= 0.3 * HZ and rig.arm.torque
    watcher.shows(halted=True, control="free")
    watcher.close()


def test_a_lost_key_up_a_blur_and_a_hidden_tab_each_end_the_motion(rig, visit, background):
    page = visit(serve_console(rig, *NEVER, teleop=SLOW_JOG))
    step = running(rig, background)
    press_until(page, "o", titled(page, "Operator in control"))

    def moves_on_a_key():
        before = until_still(rig)
        page.keyboard.up("ArrowLeft")
        page.keyboard.down("ArrowLeft")  # and it never repeats, as if it had gone up unseen
        return until_still(rig, HZ) < before

    wait_until(moves_on_a_key)
    for leave in (BLUR, HIDE):
        before = until_still(rig)
        assert before > 0  # a jog that ran on would end at the limit, -1
        hold(page, "Lower shoulder", lambda before=before: rig.arm.target[0] < before)
        page.evaluate(leave)
    assert until_still(rig, HZ) > 0 and not step.done()


def test_a_gamepad_jogs_only_from_its_centre_and_unplugging_it_is_a_fault(rig, visit, background):
    url = serve_console(rig, *NEVER, teleop={**SLOW_JOG, "type": "gamepad"})
    page = visit(url, PAD + "pad.axes[0] = -1;")
    step = running(rig, background)
    button(page, "Take over").click(trial=True)
    page.evaluate("pad.buttons[0].pressed = true")
    shows(page, "#state", "Operator in control")
    assert until_still(rig, HZ) == 0.5

    def moves_on_the_stick():
        page.evaluate("pad.axes[0] = 0.1")  # within its dead zone
        before = until_still(rig)
        page.evaluate("pad.axes[0] = -1")
        page.wait_for_timeout(300)
        return rig.arm.target[0] < before

    wait_until(moves_on_the_stick)
    page.evaluate("pad.connected = false")
    assert "the gamepad was unplugged" in step.result()[4]["fault"]
    page.evaluate("pad.connected = pad.buttons[1].pressed = true")
    rig.until("stopped")


def test_text_stays_text_and_stop_stays_in_view_on_any_screen(rig, visit):
    page, env = visit(serve_console(rig, *NEVER, teleop=SLOW_JOG)), rig.env()
    env.set_task(f"{MARKUP}\u202e" + "x" * 1500)
    for value in (1.0, float("nan"), 3.0):
        env.push_status({MARKUP: value}, MARKUP)
        shows(page, "#values .value", f"{value:g}")
    for place in ("#task", "#values", "#status", "#log"):
        shows(page, place, MARKUP)
    shows(page, "#task", r"\u202e")
    assert page.locator("img, dd b").count() == 0
    assert page.locator("#values .line").get_attribute("d").count("M") == 2  # the NaN is a gap, not a zero
    for width, height in ((360, 640), (820, 500), (1280, 500)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("scrollTo(0, 1e6)")
        assert page.evaluate("scrollY") > 0 and page.evaluate("document.documentElement.scrollWidth") <= width
        api.expect(button(page, "STOP")).to_be_in_viewport(ratio=1)
        assert min(each.bounding_box()["height"] for each in page.locator("button:visible").all()) >= 44


def test_keys_park_label_and_cut_torque_only_as_they_should(rig, visit, background):
    page = visit(serve_console(rig, *NEVER, ask_success=True))
    env = rig.running(raised=False, episode_duration_s=0.1)
    step = background(env.step_chunk, rig.rows(100))
    shows(page, "#question", "Did episode 1 succeed?")
    button(page.locator("#choices"), "Success").click(trial=True)
    page.keyboard.press("Enter")
    press_until(page, "n", step.done)
    assert step.result()[4]["is_success"] is False
    env.close()

    rig.running()
    press_until(page, "h", rig.is_parked)
    rig.close_clients()
    rig.running()
    page.evaluate(TYPE_AT_ONCE, "ty")
    shows(page, "#question", "will FALL")
    page.keyboard.press("q")
    shows(page, "#question", "Nothing to decide")
    rig.arm.log("cut")
    assert rig.arm.torque
    button(page, "Cut torque").click()
    button(page, "Let the arm fall").click()
    wait_until(lambda: not rig.arm.torque)
    assert rig.arm.pose[0] > 0.4 and rig.status().state == "stopped"


def test_a_page_shows_no_old_picture_as_live_and_says_when_the_server_is_lost(rig, visit):
    page = visit(serve_console(rig, *NEVER))
    live, canvas = page.get_by_text("live", exact=True), page.locator("canvas")
    live.wait_for()
    rig.arm.trouble = "observe hangs"
    shows(page, ".camera .age", "s old")
    assert page.get_by_text("Not live").is_visible()
    rig.arm.trouble = None
    for lose in (signal.SIGSTOP, signal.SIGKILL):
        wait_until(lambda: live.is_visible() and not canvas.evaluate(IS_BLANK))
        rig.server.signal(lose)
        shows(page, "#state", "No connection")
        assert canvas.evaluate(IS_BLANK) and not live.is_visible()
        assert page.locator("button:enabled:visible").count() == 1  # the stop
        page.keyboard.press("Space")
        rig.server.signal(signal.SIGCONT)
        if lose == signal.SIGSTOP:
            shows(page, "#state", "Stopped")


def test_a_page_gives_up_a_dead_socket_and_then_sends_the_stop_that_a_gamepad_gave_meanwhile(rig, visit):
    url = serve_console(rig, *NEVER, teleop={"type": "gamepad"})
    with contextlib.closing(Relay(urlsplit(url).netloc)) as relay:
        page = visit(url.replace(urlsplit(url).netloc, relay.address), PAD)
        relay.hold(list(itertools.chain(*relay.gates)))  # as when a tablet changes its access point
        shows(page, "#state", "No connection")
        page.evaluate(TAP_STOP)
        shows(page, "#state", "Stopped")


def test_five_demonstrations_are_made_from_the_page(rig, visit, background):
    jog = {"type": "keyboard", "kwargs": {"speed": 0.4}}
    page = visit(serve_console(rig, "--approve", "first", driver=SIMULATOR, teleop=jog))
    demos = {
        "env": {"remote": rig.address},
        "task": "bend the elbow",
        "policy": {"type": "operator"},
        "evaluate": {"episodes": 5},
        "record": {"episodes": "successful"},
    }
    (file := rig.folder / "demos.yaml").write_text(json.dumps({"runs": {"demos": demos}}))
    out = rig.folder / "out"
    run = background(rollwright, rig.folder, "run", file, "--out", out, **rig.variables)
    rig.arm.log("asked")
    for episode in range(5):
        shows(page, "#episode", f"{episode + 1} of 5")
        shows(page, "#success", f"{episode} of {episode}" if episode else "\N{EN DASH}")
        button(page, "Approve").click()
        hold(page, "Lower elbow", lambda ended=episode: len(rig.audit("episode_end")) > ended)
        page.mouse.up()
    assert run.result().returncode == 0, run.result().stderr

    dataset = Dataset(out / "runs/demos/seed-0/dataset")
    sent = {tuple(event["target"]) for event in rig.arm.events("command")}
    assert len(dataset) == 5 and dataset.fps == HZ
    for episode in (dataset[index] for index in range(5)):
        actions = episode["action"]
        assert episode.task == "bend the elbow" and episode["intervention"].all()
        assert episode["next.success"][-1] and actions[-1, 1] < -0.85 and not actions[:, 0].any()
        assert {tuple(row) for row in actions.tolist()} <= sent and (np.diff(actions[:, 1]) <= 0).all()
        assert episode["observation.images.image"].shape == (len(actions), 16, 24, 3)


def test_a_verdict_a_void_a_correction_and_a_note_are_given_on_the_page(rig, visit, background):
    page = visit(serve_console(rig, *NEVER, rubric=["grasped", MARKUP, "placed"]))
    env = rig.running(raised=False)
    step = background(env.step_chunk, rig.rows(4000))
    button(page, "Failure").click()
    button(page, MARKUP).click()
    assert step.result()[4]["operator_label"]["score"] == 2 / 3
    button(page, "Correct").click()
    press_until(page, "1", lambda: rig.audit("correction"))
    shows(page, "#last", "Episode 1: failure, reached grasped")

    rig.arm.log("asked")
    env.reset()
    step = background(env.step_chunk, rig.rows(4000))
    button(page, "Void").click()
    shows(page, "#entry-help", "Esc stops")
    page.keyboard.type("it's an empty bowl\n")
    assert step.result()[4]["operator_label"]["void_reason"] == "it's an empty bowl"
    assert not rig.audit("stop", "cut_torque", "park")

    rig.arm.log("asked")
    env.reset()
    step = background(env.step_chunk, rig.rows(4000))
    shows(page, "#state", "Policy in control")
    button(page, "Note").click()
    page.keyboard.type("s")
    assert step.result()[4]["end_reason"] == "stopped"
    page.keyboard.type("hotty\n")
    shows(page, "#last", "Note: shotty")
    assert rig.arm.torque


def test_a_scenes_first_frame_lies_over_the_camera_after_a_restart(rig, visit, background):
    def begin_scene(name):
        page = visit(serve_console(rig, *NEVER))
        slot = rig.slot()
        slot.name_episode(0, name)
        slot.set_scene("block 7")
        reset = background(slot.reset, np.array([True]))
        shows(page, "#question", "Set the scene")
        return page, reset

    page, reset = begin_scene("7.1")
    assert not page.locator(".earlier").count()
    button(page, "Approve").click()
    reset.result()
    rig.close_clients()
    rig.server.signal(signal.SIGINT)
    rig.server.wait()
    page, reset = begin_scene("7.2")
    shows(page, "#question", "as it was for episode 7.1")
    wait_until(lambda: not page.locator(".earlier").evaluate(IS_BLANK))
    assert page.locator(".earlier").bounding_box() == page.locator("canvas").first.bounding_box()
    button(page, "Approve").click()
    reset.result()
    api.expect(page.locator(".earlier")).to_have_count(0)
