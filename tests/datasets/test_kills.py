import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def kills(folder, plan):
    """How many writers were killed, and how many episodes they had finished."""
    command = [sys.executable, Path(__file__).with_name("kills.py"), folder, plan]
    return tuple(map(int, subprocess.check_output(command).split()))


def test_100_seeded_kills_lose_no_finished_episode(tmp_path):
    killed, finished = kills(tmp_path, "seeded")
    assert killed == 100
    assert finished >= 30


def test_a_kill_between_any_two_changes_to_the_folder_leaves_it_whole(tmp_path):
    killed, _ = kills(tmp_path, "every_step")
    assert killed > 20


FILL = """
import os, shutil, sys
from kills import Dataset, Path, record, verify
from rollwright import RollwrightError

disk = Path(sys.argv[1])
for pages in range(40, 54):  # so that the last byte falls in each kind of file
    (disk / "ballast").write_bytes(bytes((512 - pages) * 4096))
    try:
        record(disk / "dataset", 100, os.open(os.devnull, os.O_WRONLY))
    except RollwrightError as error:
        print(error)
    verify(disk / "dataset", stored := len(Dataset(disk / "dataset")), tidy=False)
    (disk / "ballast").unlink()
    record(disk / "dataset", 1, os.open(os.devnull, os.O_WRONLY))
    verify(disk / "dataset", stored + 1, tidy=True)
    shutil.rmtree(disk / "dataset")
"""


def test_a_disk_that_really_fills_is_a_clean_error_and_the_next_writer_goes_on(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    script = 'mount -t tmpfs -o size=2m tmpfs "$1" && exec "$2" -c "$3" "$1"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", tmp_path, sys.executable, FILL]
    errors = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).splitlines()
    assert len(errors) == 14
    assert all(re.fullmatch(r"cannot write /\S+: No space left on device", error) for error in errors), errors
