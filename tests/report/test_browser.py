"""The page in a real Chromium."""

import pytest

from rollwright.report.page import write_report
from tests.report.pages import MARKUP, full_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    before, after = (full_folder(tmp_path_factory.mktemp("side"), mean) for mean in (100, 60))
    return {"experiment": write_report(before), "comparison": write_report(after, baseline=before)}


@pytest.fixture
def visit(browser):
    """Opens a page and all its panels. Any console error, dialog or other request fails the test."""
    faults, tabs = [], []

    def open_page(path, width=1200, scheme="light"):
        tab = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
        tabs.append(tab)
        tab.set_default_timeout(300_000)
        tab.on("console", lambda line: line.type in ("error", "warning") and faults.append(line.text))
        tab.on("pageerror", faults.append)
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        tab.goto(path.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach((panel) => (panel.open = true))")
        for chart in tab.locator(".chart").all():
            chart.evaluate("(chart) => chart.scrollIntoView()")
            chart.locator(".trace").first.wait_for(state="attached")
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert faults == []


@pytest.mark.parametrize(
    ("kind", "width", "scheme"), [("experiment", 360, "dark"), ("comparison", 360, "light")]
)
def test_all_charts_draw_offline_within_a_narrow_screen_and_text_stays_text(
    visit, pages, kind, width, scheme
):
    tab = visit(pages[kind], width, scheme)
    assert tab.locator(".chart").count() >= 6
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.locator("img").count() == 0
    for section in ("header", "#verdicts", "#curves", "#robot", "#time", "#episodes", "#progress", "#setup"):
        assert MARKUP in tab.locator(section).text_content() or (kind, section) == ("comparison", "header")
    assert MARKUP in tab.locator(".icicle").first.text_content()


def test_tables_sort_by_value_and_charts_follow_the_colour_scheme(visit, pages):
    tab = visit(pages["experiment"])
    for expected in (["learn", "env_step", MARKUP, "step"], ["step", MARKUP, "env_step", "learn"]):
        tab.locator("#time").get_by_role("button", name="Self", exact=False).first.click()
        assert tab.locator("#time .leaf").all_text_contents() == expected

    tick = "getComputedStyle(document.querySelector('.xtick text')).fill"
    light = tab.evaluate(tick)
    tab.emulate_media(color_scheme="dark")
    tab.wait_for_function(f"(light) => {tick} !== light", arg=light)
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 18, 23)"
