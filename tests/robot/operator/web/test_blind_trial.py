"""A blind trial on the served sim-arm, with a scripted operator at the real page."""

import json
import re
import signal

import numpy as np
import pytest

from rollwright.datasets import Dataset
from rollwright.results.folder import RunFolder
from tests.robot.operator.web import test_browser
from tests.robot.operator.web.test_browser import MARKUP, button, shows
from tests.robot.servers import wait_until, write_robot_file

pytestmark = pytest.mark.slow
browser, visit = test_browser.browser, test_browser.visit

ARM = {"driver": "sim-arm", "hardware": True, "options": {"image_size": [48, 64]}, "control_hz": 10}
ARM |= {"max_speed": 2.0, "home": [0, 0, 0, None], "max_chunk_age_s": 60, "rubric": ["raised", "touched"]}
NAMES = {"aardvark": 0.2, "bumblebee": -0.2}
POLICY = "def act(observation, towards):\n    return [[towards, 0.3, 0.3, 0.0]] * 2\n"


class Operator:
    def __init__(self, page):
        self.page, self.seen, self.overlaid = page, [], 0

    def start(self, name):
        """Approves the episode's start and its first chunk."""
        page = self.page
        shows(page, "#episode", name)
        wait_until(self._approves)
        self.seen.append(page.locator("body").inner_text())

    def _approves(self):
        """True once the policy is moving the arm."""
        page = self.page
        if page.locator("#choices .primary:enabled").count():
            self.seen.append(page.locator("body").inner_text())
            self.overlaid += page.locator("#blend").is_visible()
            page.locator("#choices .primary").click()
        page.wait_for_timeout(100)
        return page.locator("#succeed:enabled").count() and not page.locator("#choices .primary").count()

    def answer(self, choice):
        self.page.locator("#choices button", has_text=choice).click()

    def write(self, text):
        self.page.locator("#text").fill(text)
        self.page.locator("#save").click()


def test_a_blind_trial_runs_through_the_page_with_a_void_a_correction_and_a_resume(rig, visit, browser):
    command = "serve", write_robot_file(rig.folder, ARM), "--port", 0, "--web", 0
    server = rig.spawn(*command, target="tests.robot.operator.web.served:serve_patiently")
    url = wait_until(lambda: re.search(r"console at (\S+)\n", server.output()))[1]
    env = {"remote": re.search(r"listening on (\S+)", server.output())[1], "chunk": 2}
    env["kwargs"] = {"episode_duration_s": 600, "episode_cooldown_s": 0}
    shared = {"env": env, "evaluate": {"episodes": 2}, "record": {}, "video": {"camera": "image"}}
    (rig.folder / "swivel.py").write_text(POLICY)
    policy = {"type": "callable", "target": "swivel:act"}
    runs = {name: {"policy": policy | {"kwargs": {"towards": way}}} for name, way in NAMES.items()}
    file, out = rig.folder / "duel.yaml", rig.folder / "out"
    file.write_text(
        json.dumps({"shared": shared, "runs": runs, "trials": {"runs": list(runs), "blind": True}})
    )
    operator = Operator(page := visit(url))

    evening = rig.spawn("run", file, "--out", out)
    operator.start("0.0")
    page.locator("#void").click()
    operator.write(MARKUP)
    operator.start("0.0")
    page.locator("#succeed").click()
    shows(page, "#episode", "0.1")
    page.locator("#correct").click()
    operator.answer("raised")
    shows(page, "#last", "raised")
    evening.signal(signal.SIGINT)
    assert evening.wait() == 130, evening.output()
    assert "it is blind and has not ended" in evening.output()

    morning = rig.spawn("run", file, "--out", out, "--resume")
    overlaid = operator.overlaid
    operator.start("0.1")
    assert operator.overlaid > overlaid
    page.locator("#succeed").click()
    operator.start("1.0")
    page.locator("#fail").click()
    operator.answer("No stage")
    operator.start("1.1")
    page.locator("#succeed").click()
    before_the_end = morning.output()
    button(page, "Keep it").click()
    assert morning.wait() == 0, morning.output()

    robots_files = [path for path in (rig.folder / "state").rglob("*") if path.is_file()]
    told = [*operator.seen, server.output(), before_the_end, evening.output().split("\nrun ")[0]]
    told += [*map(str, robots_files), *(path.read_text(errors="replace") for path in robots_files)]
    assert any('"correction"' in text for text in told)
    assert [text for text in told if re.search("|".join([*NAMES, "swivel"]), text)] == []
    assert not any(re.search(r"Success so far\s+\d", text) for text in operator.seen)

    folders = {name: RunFolder.of(out, name, 0) for name in NAMES}
    played = {
        (line["block"], line["turn"]): (name, line)
        for name in NAMES
        for line in folders[name].read_episodes()
    }
    assert {turn: line["score"] for turn, (_, line) in played.items()} == {
        (0, 0): 0.5,
        (0, 1): 1,
        (1, 0): 0,
        (1, 1): 1,
    }
    first, corrected = played[0, 0]
    assert (corrected["success"], len(corrected["corrections"])) == (False, 1)
    assert [line["void_reason"] for line in folders[first].read_voids()] == [MARKUP]
    for name, line in played.values():
        episode = Dataset(folders[name].dataset)[line["dataset_episode"]]
        assert (np.sign(episode["action"][:, 0]) == np.sign(NAMES[name])).all()
        assert episode["next.success"].any() == line["success"]
    assert f"block 0, {first}: void: {MARKUP}" in morning.output()

    page.close()
    report = browser.new_page()
    report.set_default_timeout(300_000)
    report.goto((out / "report.html").as_uri())
    shows(report, "#trial", "undecided between aardvark and bumblebee in success rate after 2 blocks")
    shows(report, "#trial .stages", "after raised")
    shows(report, "#trial .blocks", MARKUP)
    report.locator("#trial .opener").first.click()
    left, right = (report.locator(".side-by-side > figure").nth(k) for k in range(2))
    right.locator(".viewer").wait_for()
    one, other = (side.locator(".viewer").bounding_box() for side in (left, right))
    assert one["y"] == other["y"]
    assert one["x"] + one["width"] <= other["x"]
    assert report.locator("img[src=x]").count() == 0
    report.close()
