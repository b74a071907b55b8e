"""Kills, a full disk and memory, through the real command."""

import shutil
import signal
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import psutil
import pytest

from rollwright.datasets import Dataset, statistics
from rollwright.experiment.executors.ray.executor import _own_files
from rollwright.experiment.executors.ray.file_sync import Mirror, apply_changes
from rollwright.recording.storage import restore_lines
from rollwright.results.folder import RunFolder
from tests.experiment.workspace import Workspace, wait_until
from tests.policies.playing import ROOT
from tests.recording.walks import assert_in_step, faults, performed, walk

CAMERA = {"camera": True}


@pytest.fixture
def here(tmp_path):
    here = Workspace(tmp_path)
    here.environment["PYTHONPATH"] = str(ROOT)
    return here


def under_way(here, spec):
    """The command and its run's folder, once that has an episode."""
    command, folder = here.write({}, a=spec).start("run", "night.yaml"), RunFolder(here.folder("a"))
    wait_until(lambda: folder.read_episodes() or command.poll() is not None)
    assert folder.read_episodes(), command.communicate()
    return command, folder


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_seeded_kills_leave_no_gap_and_no_double(tmp_path):
    command = [sys.executable, "-m", "tests.recording.kills", tmp_path, "16"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kills, with_lines_to_restore = map(int, done.stdout.split())
    assert kills >= 16 and with_lines_to_restore > 0


@pytest.mark.slow
def test_a_kill_of_all_its_processes_is_resumed(here):
    command, folder = under_way(here, walk(120, CAMERA, num_envs=2))
    for process in [*psutil.Process(command.pid).children(recursive=True), command]:
        process.kill()
    command.communicate()
    wait_until(lambda: not here.processes())
    assert len(folder.read_episodes()) <= len(Dataset(folder.dataset))
    assert here.run("--resume").returncode == 0
    assert_in_step(folder, 120, **CAMERA)


@pytest.mark.slow
def test_ctrl_c_stores_all_that_ended(here):
    command, folder = under_way(here, walk(10**6, num_envs=2))
    command.send_signal(signal.SIGINT)
    assert "Traceback" not in command.communicate()[1]
    assert command.returncode == 130
    restore_lines(folder)  # the signal may have come between an episode and its line
    assert 0 <= len(Dataset(folder.dataset)) - here.result("a")["episodes"] <= 1
    assert [line["dataset_episode"] for line in folder.read_episodes()] == list(
        range(len(Dataset(folder.dataset)))
    )


@pytest.mark.slow
def test_a_full_disk_stops_the_run_cleanly_and_it_goes_on_elsewhere(here):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    script = (
        'mkdir small; mount -t tmpfs -o size=500k none small; "$@"; code=$?; cp -r small large; exit $code'
    )
    here.write({}, a=walk(120, CAMERA, num_envs=2))
    done = here.run("--out", "small/night", prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    said = done.stdout + done.stderr
    assert done.returncode == 1 and "No space left on device" in said and "Traceback" not in said, said
    folder = RunFolder.of(here.path / "large/night", "a", 0)
    assert len(folder.read_episodes()) <= len(Dataset(folder.dataset)) < 120
    assert faults(folder.dataset) == {}
    assert here.run("--out", "large/night", "--resume").returncode == 0
    assert_in_step(folder, 120, **CAMERA)


def peak_bytes(path, episodes, kwargs, record=None, **env):
    """Of Python and numpy, during a recording of `Film`."""
    performed(path / "imports", walk(1, CAMERA))
    tracemalloc.start()
    try:
        spec = walk(episodes, kwargs, target="tests.recording.walks:Film", **env)
        performed(path / "film", {**spec, "record": record or {}})
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames(tmp_path):
    frame_bytes = 240 * 320 * 3
    assert peak_bytes(tmp_path, 2, {"ticks": 400}) < 150 * frame_bytes  # two encoders' queues may be full


@pytest.mark.slow
def test_a_stack_of_pictures_is_never_held_as_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 1 << 15)
    monkeypatch.setattr(statistics, "_PASS_VALUES", 1 << 18)
    episode_bytes = 100 * 4 * 84 * 84
    assert peak_bytes(tmp_path, 1, {"ticks": 100, "shape": [4, 84, 84]}) < 8 * episode_bytes


@pytest.mark.slow
def test_slots_that_are_not_recorded_take_no_memory(tmp_path):
    film, slot_bytes = {"ticks": 100, "shape": [4000]}, 100 * 4000
    assert peak_bytes(tmp_path, 128, film, {"episodes": 1}, num_envs=128) < 64 * slot_bytes


def test_a_mirrored_dataset_is_whole_after_each_file_and_resumes_without_its_videos(tmp_path):
    node, home = RunFolder(tmp_path / "node"), RunFolder(tmp_path / "home")
    node.path.mkdir()
    performed(node.path, walk(1, CAMERA))
    mirror = Mirror(node.path)
    shutil.copytree(node.path, home.path)
    for count in (2, 3):  # two lots of files between two looks
        performed(node.path, walk(count, CAMERA), resume=True)
    (node.dataset / "rollwright/.drafts").mkdir()
    (node.dataset / "rollwright/.drafts/0.mp4").write_bytes(b"half")
    for number, change in enumerate(mirror.changes()):
        assert "drafts" not in change[0]
        apply_changes(home.path, [change])
        assert faults(home.dataset) == {}, change[0]
        assert len(home.read_episodes()) <= len(Dataset(home.dataset))
        if change[0].endswith("meta/episodes/chunk-000/file-002.parquet"):
            cut = shutil.copytree(home.path, tmp_path / f"cut-{number}")
    assert_in_step(performed(cut, walk(2, CAMERA), resume=True), 2, **CAMERA)

    apply_changes(
        tmp_path / "next",
        _own_files(SimpleNamespace(path=home.path, config=SimpleNamespace(checkpoint=None, datasets={}))),
    )
    assert not list((tmp_path / "next").rglob("*.mp4"))
    mirror = Mirror(tmp_path / "next/run")
    performed(tmp_path / "next/run", walk(5, CAMERA), resume=True)
    apply_changes(home.path, mirror.changes())
    assert_in_step(home, 5, **CAMERA)
