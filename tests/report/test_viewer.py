"""The episode viewer in a real Chromium. Each frame shows its own number, which a screenshot reads back."""

import io
import shutil

import av
import numpy as np
import pytest

from rollwright.report.page import write_report
from rollwright.report.viewer import packing
from tests.compare.folders import episodes, write_folder
from tests.datasets import samples
from tests.datasets.samples import CAMERA, foreign, number_in, picture, rows
from tests.report.recordings import HOSTILE, dataset_of, picture_dataset, recorded_folder, robot_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def tab(browser):
    """Any script error, dialog, breach of the page's policy or request to a network fails the test."""
    faults = []
    tab = browser.new_page(viewport={"width": 1200, "height": 900})
    tab.set_default_timeout(60_000)
    tab.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda asked: asked.url.startswith(("file:", "data:")) or faults.append(asked.url))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = recorded_folder(tmp_path_factory.mktemp("recorded #1 %41"))
    return write_report(dataset_of(folder), folder / "dataset.html")


def open_episode(tab, page, index):
    tab.goto(page.as_uri())
    tab.get_by_role("button", name=f"#{index}").click()
    tab.locator(".viewer:focus").wait_for()


def page_of(dataset):
    return write_report(dataset, dataset.parent / "elsewhere" / "page.html")


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def cursor(tab):
    return int(tab.locator(".position").text_content().split()[1])


def pixels(element):
    with av.open(io.BytesIO(element.screenshot())) as file:
        return next(file.decode()).to_ndarray(format="rgb24")


def settle(tab):
    tab.wait_for_function("!document.querySelector('.camera[aria-busy=true], .cover:not(:empty)')")
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def frame_shown(tab, camera=0):
    settle(tab)
    seen = pixels(tab.locator(".screen").nth(camera))
    ys, xs = (
        ((np.arange(size) + 0.5) * side / size).astype(int)
        for size, side in zip((64, 96), seen.shape, strict=False)
    )
    return number_in(seen[ys][:, xs])


def click_tick(tab, tick, length):
    strip = tab.locator(".plot .strip").first
    strip.click(position={"x": strip.bounding_box()["width"] * (tick + 0.5) / length, "y": 9})


def test_keys_and_plots_move_the_video_and_the_numbers_together(tab, recorded):
    open_episode(tab, recorded, 1)
    assert frame_shown(tab) == 100
    press(tab, "Shift+ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
    assert (cursor(tab), frame_shown(tab)) == (11, 111)
    click_tick(tab, 6, 24)
    assert (cursor(tab), frame_shown(tab)) == (6, 106)
    columns = robot_rows(1)
    expected = [columns[name][6, 1] for name in ("proposed", "action", "observation.state")]
    shown = tab.locator(".plot", has_text="lift").locator("figcaption span").all_text_contents()
    assert list(map(float, shown)) == pytest.approx(expected, rel=1e-4)
    assert tab.locator(".badge").text_content() == "clamped"
    press(tab, "End", "ArrowRight")
    assert (cursor(tab), frame_shown(tab)) == (23, 123)


def test_marks_are_listed_and_reached_and_a_hostile_task_stays_text(tab, recorded):
    open_episode(tab, recorded, 1)
    listed = tab.locator(".events button span").all_text_contents()
    assert listed == ["stack", "clamped: lift", "late tick", HOSTILE, "late frame: top"]
    reached = []
    for key in "nnnnnp":
        press(tab, key)
        reached.append(cursor(tab))
    assert reached == [5, 12, 15, 18, 18, 15]
    assert tab.locator(".viewer h3").text_content() == HOSTILE
    assert tab.locator("img").count() == 0
    assert "ended by fault: the elbow lags" in tab.locator(".about").text_content()


def test_a_viewer_fits_a_narrow_screen_stays_under_its_row_and_closes(tab, recorded):
    tab.set_viewport_size({"width": 360, "height": 740})
    open_episode(tab, recorded, 2)
    box = tab.locator(".viewer").bounding_box()
    assert 0 < box["x"] < box["x"] + box["width"] < 360
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    tab.get_by_role("button", name="Return").click()
    assert tab.locator("tr:has(+ .opened) .opener").text_content() == "#2"
    tab.locator(".viewer").press("Escape")
    tab.locator("video").wait_for(state="detached")


@pytest.mark.parametrize(
    ("first_tick", "encoder"),
    [(0, {"g": "50", "bf": "3"}), (200_000, {"codec": "libsvtav1", "g": "2", "preset": "12"})],
    ids=["h264 with B-frames", "av1 that starts after two hours"],
)
def test_the_last_episodes_of_a_joined_file_show_their_own_frames(
    tab, tmp_path, monkeypatch, first_tick, encoder
):
    monkeypatch.setattr(samples, "FPS", 30)
    played = [rows(index, 97) for index in range(8)]
    open_episode(tab, page_of(foreign(tmp_path / "d", "v3.0", played, first_tick, **encoder)), 6)
    for tick in (0, 1, 95, 2, 49, 50, 96):
        click_tick(tab, tick, 97)
        assert (cursor(tab), frame_shown(tab)) == (tick, 600 + tick)


def test_playing_moves_the_cursor_and_stops_before_the_next_episode(tab, tmp_path):
    open_episode(tab, page_of(foreign(tmp_path / "d", "v3.0", [rows(index) for index in range(3)])), 1)
    settle(tab)
    tab.evaluate("""() => {
        const video = document.querySelector("video");
        window.seen = [];
        document.querySelector(".host").addEventListener("cursor", ({ detail }) => {
            if (!video.paused && detail < 23) seen.push(video.currentTime * 10 - 24 - detail);
        });
    }""")
    press(tab, " ")
    tab.locator(".position", has_text="tick 23").wait_for()
    assert frame_shown(tab) == 123
    assert tab.locator(".play").text_content() == "Play"
    ahead = tab.evaluate("seen")
    assert ahead
    assert -0.01 < np.median(ahead) < 1


def test_pictures_in_the_table_play_too(tab, tmp_path):
    open_episode(tab, page_of(picture_dataset(tmp_path / "d", [5, 40])), 1)
    click_tick(tab, 33, 40)
    assert frame_shown(tab) == 133


def test_frames_go_by_the_timestamps_and_a_dropped_one_is_not_replaced(tab, tmp_path):
    dataset = foreign(tmp_path / "d", "v2.1", [rows(0, 6)])
    times = np.float32([0, 1, 2, 4, 6, 11]) / 10
    samples.change_table(next(dataset.glob("data/*/*")), timestamp=times)
    with av.open(str(next(dataset.glob("videos/*/*/*"))), "w") as file:
        stream = file.add_stream("libx264", rate=10, width=96, height=64)
        for number in (0, 1, 3, 4, 5, 6):
            frame = av.VideoFrame.from_ndarray(picture(number), format="rgb24")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    open_episode(tab, page_of(dataset), 0)
    for lacking in (2, 5):
        click_tick(tab, lacking, 6)
        tab.locator(".cover", has_text="no frame for this tick").wait_for()
        click_tick(tab, 3, 6)
        assert frame_shown(tab) == 4


@pytest.mark.parametrize(
    ("trouble", "told"),
    [("codec", "can't play mpeg4 video"), ("moved", "did not load"), ("missing", "missing video: videos/")],
)
def test_without_a_playable_video_the_page_says_why_and_the_plots_still_play(tab, tmp_path, trouble, told):
    codec = "mpeg4" if trouble == "codec" else "h264"
    dataset = foreign(tmp_path / "d", "v2.1", [rows(0, 6)], codec=codec.replace("h264", "libx264"))
    camera = samples.FEATURES[CAMERA] | {"info": {"video.codec": codec}}
    samples.change_json(dataset / "meta/info.json", features=samples.FEATURES | {CAMERA: camera})
    if trouble == "missing":
        shutil.rmtree(dataset / "videos")
    page = page_of(dataset)
    open_episode(tab, page.rename(tmp_path / "moved.html") if trouble == "moved" else page, 0)
    tab.locator(".cover", has_text=told).wait_for()
    press(tab, " ")
    tab.locator(".position", has_text="tick 5").wait_for()


def test_a_spike_of_one_tick_is_drawn_in_a_thinned_episode(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MOST_VALUES", 4_000)
    action = np.zeros(50_000)
    action[30_001] = 7
    features = {"action": {"dtype": "float32", "shape": [1]}}
    open_episode(tab, page_of(samples.write(tmp_path / "d", [{"action": action[:, None]}], features)), 0)
    settle(tab)
    seen = pixels(tab.locator(".plot canvas")).astype(int)
    (blue,) = np.nonzero(seen[8, :, 2] - seen[8, :, 0] > 60)
    assert blue.mean() / seen.shape[1] == pytest.approx(0.6, abs=0.01)
    assert tab.locator(".scale span").all_text_contents() == ["7", "0"]
    tab.evaluate("opened.values().next().value.viewer.then((viewer) => viewer.seek(30001))")
    assert tab.locator(".plot .executed").text_content() == "0 to 7"


def test_two_viewers_share_a_row_and_one_can_drive_the_other(tab, recorded):
    tab.goto(recorded.as_uri())
    tab.evaluate("""async () => {
        const hosts = [make("div"), make("div")];
        document.querySelector("main").prepend(make("div", "grid", ...hosts));
        const a = await EpisodeViewer.open(hosts[0], "episode-0-0");
        const b = await EpisodeViewer.open(hosts[1], "episode-0-2");
        hosts[0].addEventListener("cursor", ({ detail }) => b.seek(detail));
        a.seek(17);
    }""")
    tab.set_viewport_size({"width": 1200, "height": 1600})
    tab.locator(".camera[aria-busy=false]").nth(1).wait_for()
    assert [frame_shown(tab, camera) for camera in (0, 1)] == [17, 217]


def test_an_episode_with_only_a_video_opens_in_place(tab, tmp_path):
    folder = write_folder(tmp_path, {"a": [episodes([1], video="videos/0.mp4")]})
    samples.encode(folder / "runs/a/seed-0/videos/0.mp4", rows(0)[CAMERA])
    tab.goto(write_report(folder).as_uri())
    tab.get_by_role("button", name="#0").click()
    tab.wait_for_function("document.querySelector('.opened video').videoWidth === 96")
