"""`rollwright init`. The teaching starter is run in tests/release/test_teaching.py."""

import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rollwright.cli import app
from rollwright.errors import UsageError
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.file.starter import write_starter
from rollwright.files import WriteError
from rollwright.gate import gate_logs
from rollwright.robot.config.robot_file import RobotFile
from tests.compare.folders import write_log
from tests.full_disk import room_for

FILES = {
    "experiment": ["experiment.yaml"],
    "gate": ["thresholds.yaml"],
    "teach": ["teach/experiment.yaml", "teach/robot-by-hand.yaml", "teach/robot.yaml"],
    "lerobot": ["lerobot-arm/experiment.yaml", "lerobot-arm/robot.yaml"],
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(*words):
    return CliRunner().invoke(app, words)


def files():
    return sorted(str(path) for path in Path().rglob("*") if not path.is_dir())


@pytest.mark.parametrize("starter", FILES)
def test_each_starter_has_a_place_of_its_own_and_overwrites_nothing(starter):
    said = call("init", "--starter", starter).output
    assert files() == FILES[starter]
    assert all(Path(name).name in said for name in FILES[starter])

    *others, last = map(Path, FILES[starter])
    last.write_text("mine")
    for path in others:
        path.unlink()
    with pytest.raises(UsageError, match=f"{last} exists and is never overwritten"):
        write_starter(None, starter)
    assert files() == [str(last)]
    assert last.read_text() == "mine"


def test_a_path_is_taken_as_given_even_if_it_is_the_usual_one():
    assert call("init", "my file.yaml").output == "wrote my file.yaml; next: rollwright run 'my file.yaml'\n"
    assert call("init", "experiment.yaml", "--starter", "gate").exit_code == 0
    assert files() == ["experiment.yaml", "my file.yaml"]


def test_a_starter_of_several_files_goes_into_a_folder_that_is_there_but_not_onto_a_file():
    Path("notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="is no folder"):
        write_starter(Path("notes.txt"), "lerobot")
    write_starter(Path(), "lerobot")
    assert files() == ["experiment.yaml", "notes.txt", "robot.yaml"]


def test_a_disk_that_fills_at_the_second_file_is_left_as_it_was():
    write_starter(Path("whole"), "lerobot")
    first, second = (Path(name).stat().st_size for name in files())
    assert first < second
    with room_for(first), pytest.raises(WriteError, match=r"robot\.yaml"):
        write_starter(Path("new/arm"), "lerobot")
    assert list(Path().iterdir()) == [Path("whole")]


def test_the_lerobot_starter_is_valid_but_leaves_home_to_be_measured():
    write_starter(Path(), "lerobot")
    assert list(read_experiment_file(Path("experiment.yaml")).runs) == ["demos", "imitate"]
    robot = RobotFile(Path("robot.yaml")).spec
    assert (robot.driver, robot.teleop.type, robot.home) == ("lerobot", "lerobot", None)


def test_the_arm_that_a_person_teaches_differs_only_in_its_pace_and_its_operator():
    write_starter(Path(), "teach")
    scripted, by_hand = (dict(RobotFile(Path(name)).spec) for name in ("robot.yaml", "robot-by-hand.yaml"))
    differing = {key for key in scripted if scripted[key] != by_hand[key]}
    assert differing == {"realtime", "teleop", "between_episodes", "max_episode_duration_s"}


@pytest.mark.parametrize(("reward", "code"), [(120.0, 0), (80.0, 1)])
def test_the_command_that_the_gate_starter_names_judges_logs(reward, code):
    write_log(Path("logs/rsl_rl/ant/run"), {"Train/mean_reward": [reward] * 20})
    command = write_starter(None, "gate").partition("next: rollwright ")[2]
    assert call(*shlex.split(command)).exit_code == code


def test_the_gate_starters_commented_task_is_valid():
    curves = {"Train/mean_reward": 95.0, "Train/mean_episode_length": 1000.0, "Loss/value": 6.0}
    write_log(Path("logs/rsl_rl/ant/run"), {tag: [value] * 20 for tag, value in curves.items()})
    write_starter(path := Path("thresholds.yaml"), "gate")
    before, after = path.read_text().split("  # ant:")
    path.write_text(before + "  ant:" + after.replace("\n  # ", "\n  "))
    (job,) = gate_logs("logs", config=path).jobs
    assert [check.passed for check in job.checks] == [True, True, False]
