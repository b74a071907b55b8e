"""What the page holds of recorded episodes, in an output folder or in any dataset."""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest

from rollwright.datasets import Dataset, DatasetWriter
from rollwright.errors import UsageError
from rollwright.report import dataset as dataset_page
from rollwright.report.page import write_report
from rollwright.report.viewer import library
from tests.compare.folders import episodes, write_folder
from tests.datasets import samples
from tests.datasets.conftest import g1_bottle  # noqa: F401
from tests.datasets.samples import CAMERA, STATE_ONLY, foreign, rows
from tests.recording.walks import performed, walk
from tests.report.recordings import (
    FLAG,
    HOSTILE,
    dataset_of,
    picture_dataset,
    recorded_folder,
    robot_rows,
    views,
)
from tests.report.test_page import body, words


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return recorded_folder(tmp_path_factory.mktemp("recorded"))


@pytest.fixture(scope="module", params=["output folder", "its dataset"])
def page(request, folder, tmp_path_factory):
    source = folder if request.param == "output folder" else dataset_of(folder)
    return write_report(source, tmp_path_factory.mktemp("elsewhere") / "page.html")


def page_of(dataset, **options):
    return write_report(dataset, dataset.parent / "page.html", **options)


def listed(page):
    return [int(index) for index in re.findall(r"#(\d+)(?:</button>)?</td>", body(page))]


def vectors(folder, **columns):
    """One episode, whose columns have no names for their parts."""
    features = {name: {"dtype": str(v.dtype), "shape": list(v.shape[1:])} for name, v in columns.items()}
    return samples.write(folder, [columns], features)


def test_failures_come_first_then_what_a_hand_saved(page):
    text = words(page)
    assert listed(page) == [1, 2, 0]
    assert "#1 failure clamped 3 late tick 1 late frame 1 2 24 0 fault: the elbow lags" in text
    assert "#2 assisted take-over 4 1 24 4 terminated" in text
    assert "1 succeeded with a hand's help" in text
    assert ["human steps", "4"] in views(page)[2]["facts"]


def test_episodes_come_before_timers(folder, tmp_path):
    text = body(write_report(folder, tmp_path / "page.html"))
    assert text.index('id="episodes"') < text.index('id="time"')


def test_each_joint_has_its_three_lines_to_the_bit(page):
    columns, plots = robot_rows(2), views(page)[2]["plots"]
    for part, joint in enumerate(samples.JOINTS):
        for role, name in {
            "proposed": "proposed",
            "executed": "action",
            "measured": "observation.state",
        }.items():
            np.testing.assert_array_equal(plots[joint][role], columns[name][:, part])
    np.testing.assert_array_equal(plots["reward"]["plain"], columns["next.reward"])


def test_marks_are_at_their_ticks_and_a_take_over_is_no_clamp(page):
    clean, failed, helped = (views(page)[index] for index in range(3))
    assert failed["marks"] == {"clamped": [5, 6, 7], "late tick": [12], "late frame: top": [18]}
    assert [name for name, plot in failed["plots"].items() if "clamp" in plot] == ["lift"]
    assert failed["plots"]["time since the tick before, ms"]["plain"][11:13] == pytest.approx(
        [100, 300], 1e-4
    )
    assert failed["subtasks"] == [{"tick": 0, "text": "stack"}, {"tick": 15, "text": HOSTILE}]
    assert helped["marks"] == {"take-over": [10, 11, 12, 13]}
    assert (clean["marks"], clean["subtasks"]) == ({}, [])


def test_a_video_is_linked_from_where_the_page_is(page, folder):
    (camera,) = views(page)[1]["cameras"]
    video = dataset_of(folder) / f"videos/{CAMERA}/chunk-000/file-001.mp4"
    assert (page.parent / unquote(camera["src"])).resolve() == video


def test_without_the_data_extra_the_page_is_made_and_says_what_to_install(folder, tmp_path):
    code = "import sys; sys.modules.update(pyarrow=None, av=None); from rollwright.cli import main; main()"
    command = [sys.executable, "-c", code, "report", "--out", tmp_path / "page.html"]
    subprocess.run([*command, folder], check=True, capture_output=True)
    assert listed(tmp_path / "page.html") == [1, 2, 0]
    assert "pip install '.[data]'" in words(tmp_path / "page.html")
    refused = subprocess.run([*command, dataset_of(folder)], capture_output=True, text=True)
    assert refused.returncode == 2
    assert refused.stderr.strip().endswith("pip install '.[data]'")


def test_a_deleted_or_replaced_dataset_is_named_and_no_other_episode_is_shown(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.rmtree(dataset_of(copy))
    assert "seed-0's recording can't be shown" in words(write_report(copy))
    samples.write(dataset_of(copy), [rows(0, 5, camera=False)], STATE_ONLY)
    page = write_report(copy)
    assert "it lacks 3 recorded episodes" in words(page)
    assert views(page) == {}


def test_a_recorded_episode_stays_when_the_table_is_cut(tmp_path):
    played = episodes(range(1500), length=24)
    played[-1]["dataset_episode"] = 0
    write_folder(tmp_path, {"arm": [played]})
    samples.write(dataset_of(tmp_path), [rows(0, camera=False)] * 3, STATE_ONLY)
    page = write_report(tmp_path)
    assert listed(page) == [*range(999), 1499]
    assert list(views(page)) == [0]
    assert f"2 more episodes, such as those of training: rollwright report {dataset_of(tmp_path)}" in words(
        page
    )


def test_each_line_of_a_real_run_opens_its_own_recording(tmp_path):
    write_folder(tmp_path, {"run": [None]})
    folder = performed(tmp_path / "runs/run/seed-0", walk(10, num_envs=5))
    folder.write_result({"status": "completed", "metrics": {}})
    page = write_report(tmp_path)
    found, dataset = views(page), Dataset(folder.dataset)
    opened = dict(re.findall(r'data-episode="episode-0-(\d)">#(\d)', body(page)))
    assert opened == {str(episode.index): str(episode.facts["line"]["index"]) for episode in dataset}
    assert any(stored != played for stored, played in opened.items())
    for episode in dataset:
        plots = found[episode.index]["plots"]
        np.testing.assert_array_equal(plots["action[1]"]["proposed"], episode["action"][:, 1])
        assert found[episode.index]["marks"] == {}


def test_a_recording_without_rewards_is_not_damaged_and_its_failures_come_first(tmp_path):
    says = {str(tick): {"reward_missing": True} for tick in range(12)}
    folder = performed(tmp_path / "run", walk(6, {"says": says}))
    successes = [line["success"] for line in folder.read_episodes()]
    page = page_of(folder.dataset)
    assert "NaN" not in words(page)
    assert all(view["marks"] == {} and "reward" not in view["plots"] for view in views(page).values())
    order = re.findall(r'data-episode="episode-0-(\d)"', body(page))
    assert [successes[int(index)] for index in order] == sorted(successes) != successes


def test_a_datasets_page_goes_to_the_current_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert write_report(dataset_of(folder)).resolve() == tmp_path / "report.html"


def test_episodes_of_a_joined_file_have_their_own_stretch_of_it(tmp_path):
    found = views(page_of(foreign(tmp_path / "d", "v3.0", [rows(k, 10 + k) for k in range(3)])))
    assert [(view["cameras"][0]["start"], view["cameras"][0]["end"]) for view in found.values()] == [
        (0, 1),
        (1, 2.1),
        (2.1, 3.3),
    ]
    np.testing.assert_array_equal(found[2]["plots"]["grip"]["executed"], rows(2, 12)["action"][:, 2])


def test_damage_is_named_and_comes_first_and_the_rest_still_shows(tmp_path):
    played = [rows(k) for k in range(6)]
    played[4]["observation.state"][7, 2], played[4]["next.reward"][9] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        dataset = foreign(tmp_path / "d", "v2.1", played)
    tables, videos = (sorted(dataset.glob(f"{kind}/**/*_*.*")) for kind in ("data", "videos"))
    tables[5].write_bytes(b"torn")
    samples.change_table(tables[3], action=[[1.0]] * 24)
    videos[0].write_text("version https://git-lfs.github.com/spec/v1\n")
    videos[1].rename(tmp_path / "outside.mp4")
    videos[1].symlink_to(tmp_path / "outside.mp4")
    page = page_of(dataset)
    found = views(page)
    assert listed(page) == [4, 5, 3, 0, 1, 2]
    assert "3 with NaN or rows that can't be read" in words(page)
    assert (found[4]["marks"], found[4]["plots"]["grip"]["nan"]) == ({"NaN": [7, 9]}, [7])
    assert ["return", "missing"] in found[4]["facts"]
    assert "unreadable file" in found[5]["notes"][0]
    assert "src" in found[5]["cameras"][0]
    assert "wrong column: action" in found[3]["notes"][0]
    assert "state: pan" in found[3]["plots"]
    assert "Git LFS pointer" in found[0]["cameras"][0]["problem"]
    assert "outside.mp4" not in page.read_text()
    assert "leads out of the dataset's folder" in found[1]["cameras"][0]["problem"]


def test_outcomes_are_read_from_lerobots_columns(tmp_path):
    def episode(success, by_hand):
        last = np.arange(4) == 3
        return {"next.success": last & success, "intervention": np.arange(4) < by_hand}

    played = [episode(True, 4), episode(True, 0), episode(True, 2), episode(False, 1)]
    text = words(page_of(samples.write(tmp_path / "d", played, dict.fromkeys(played[0], FLAG))))
    assert re.findall(r"#(\d) (\w+)", text) == [
        ("3", "failure"),
        ("2", "assisted"),
        ("0", "success"),
        ("1", "success"),
    ]


@pytest.mark.parametrize(("lag", "paired"), [(1, True), (20, False)])
def test_unnamed_parts_share_a_plot_only_if_the_state_follows_the_action(tmp_path, lag, paired):
    action = np.sin(np.arange(100)[:, None] / [8, 9])
    dataset = vectors(tmp_path / "d", action=action, **{"observation.state": np.roll(action, lag, axis=0)})
    plots = views(page_of(dataset))[0]["plots"]
    assert ("measured" in plots["action[0]"], "state[0]" in plots) == (paired, not paired)


def test_thinning_keeps_every_spike_and_mark_and_says_so(tmp_path):
    action = np.random.default_rng(0).normal(size=(60_001, 10))
    action[31_337, 3], action[60_000, 9], action[40_000, 0], action[5, 5] = 4321, -1234, np.nan, 1e300
    view = views(page_of(vectors(tmp_path / "d", action=action)))[0]
    stride = view["lines"]["stride"]
    assert view["notes"] == [f"Thinned: each point has the lowest and highest of {stride} ticks."]
    assert view["plots"]["action[3]"]["executed"][1, 31_337 // stride] == 4321
    assert view["plots"]["action[9]"]["executed"][0, -1] == -1234
    assert view["plots"]["action[5]"]["executed"].max() > 1e38
    assert view["marks"] == {"NaN": [40_000 // stride * stride]}


def test_what_has_no_room_in_a_viewer_is_named(tmp_path):
    dataset = vectors(tmp_path / "d", action=np.zeros((3, 82)), cloud=np.zeros((3, 500, 3)))
    assert views(page_of(dataset))[0]["notes"] == [
        "2 plots left out: action[80], action[81]",
        "1 large column left out: cloud",
    ]


def test_pictures_in_tables_are_embedded_while_they_are_few(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "PAGE_PICTURES", 10)
    found = views(page_of(picture_dataset(tmp_path / "d", [6, 6])))
    assert found[0]["cameras"][0]["src"].startswith("data:video/mp4")
    assert "left out" in found[1]["cameras"][0]["problem"]


def test_a_full_page_keeps_the_failures_and_tells_how_to_see_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "PAGE_BYTES", 300_000)
    monkeypatch.setattr(dataset_page, "PAGE_ROWS", 30)
    random = np.random.default_rng(0)
    played = [
        {"action": random.normal(size=(500, 6)), "next.success": np.full(500, k < 37)} for k in range(40)
    ]
    features = {"action": {"dtype": "float32", "shape": [6]}, "next.success": FLAG}
    page = page_of(samples.write(tmp_path / "my data", played, features))
    shown, text = list(views(page)), words(page)
    assert 170_000 < page.stat().st_size < 300_000
    assert shown == [37, 38, 39, *range(len(shown) - 3)]
    assert "10 more episodes left out" in text
    assert f"{30 - len(shown)} recorded episodes can't be opened here" in text
    assert f"rollwright report '{tmp_path}/my data' --episodes {len(shown) - 3}" in text
    assert list(views(page_of(tmp_path / "my data", episodes="30-31, 36"))) == [30, 31, 36]


@pytest.mark.parametrize(
    ("chosen", "told"), [("7", "no episode 7; its episodes are 0 to 2"), ("2-1", "such as"), ("", "such as")]
)
def test_a_wrong_choice_of_episodes_is_refused(folder, tmp_path, chosen, told):
    with pytest.raises(UsageError, match=told):
        write_report(dataset_of(folder), tmp_path / "page.html", episodes=chosen)


def test_options_that_do_not_fit_the_source_are_refused(folder, tmp_path):
    with pytest.raises(UsageError, match="needs a dataset"):
        write_report(folder, tmp_path / "page.html", episodes="1")
    with pytest.raises(UsageError, match="only runs can be compared"):
        write_report(dataset_of(folder), tmp_path / "page.html", baseline=folder)


def test_a_datasets_texts_are_short_and_stay_text(tmp_path):
    dataset = foreign(tmp_path / "<b>", "v2.1", [rows(0), rows(1)])
    tasks = [HOSTILE + "\u202e\x1b", "x" * 1_000_000]
    for name, lines in {
        "tasks": [{"task_index": k, "task": task} for k, task in enumerate(tasks)],
        "episodes": [{"episode_index": k, "tasks": [task], "length": 24} for k, task in enumerate(tasks)],
    }.items():
        (dataset / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    action = samples.FEATURES["action"] | {"names": [HOSTILE, "\ud800", ""]}
    samples.change_json(dataset / "meta/info.json", robot_type=HOSTILE, features={"action": action})
    page = page_of(dataset)
    assert not re.search("<img|<!--|<b>|\u202e", page.read_text())
    assert page.stat().st_size < 100_000
    assert views(page)[0]["task"] == HOSTILE + r"\u202e\x1b"


def test_a_dataset_without_episodes_has_a_page(tmp_path):
    assert "0 episodes" in words(page_of(samples.write(tmp_path / "d", [])))


@pytest.mark.slow
def test_thousands_of_episodes_stay_under_15_mb(tmp_path):
    random = np.random.default_rng(0)
    features = {"action": {"dtype": "float32", "shape": [12]}, "next.success": FLAG}
    with DatasetWriter(tmp_path / "d", fps=30, features=features) as writer:
        for index in range(3_000):
            episode = writer.episode(f"task {index} " + "<" * 200)
            episode.extend(
                {"action": random.normal(size=(100, 12)), "next.success": np.full(100, index < 2_990)}
            )
            episode.finish(wait=False)
    page = page_of(tmp_path / "d")
    assert 14e6 < page.stat().st_size < 15e6
    assert len(listed(page)) == 3_000
    assert list(views(page))[:11] == [*range(2_990, 3_000), 0]


@pytest.mark.slow
def test_every_episode_of_a_real_dataset_opens_with_its_26_joints(g1_bottle, tmp_path):  # noqa: F811
    page = write_report(g1_bottle, tmp_path / "page.html")
    found = views(page)
    assert len(found) == 100
    assert [set(plot) for plot in found[29]["plots"].values()] == [{"executed", "measured"}] * 26
    assert [index for index, view in found.items() if "src" in view["cameras"][0]] == [29]
    assert "in 99 of 100 episodes. These have theirs: #29." in words(page)
