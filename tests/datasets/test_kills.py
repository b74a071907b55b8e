import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def kills(folder, plan):
    command = [sys.executable, "-m", "tests.datasets.kills", folder, plan]
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[2]).split()[0])


def test_100_seeded_kills_lose_no_finished_episode(tmp_path):
    assert kills(tmp_path, "seeded") == 100


def test_a_kill_between_any_two_changes_to_the_folder_leaves_it_whole(tmp_path):
    assert kills(tmp_path, "every_step") > 20
