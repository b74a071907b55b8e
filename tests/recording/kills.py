"""`python -m tests.recording.kills FOLDER COUNT` kills `rollwright run` that often, and resumes it each time.

The command is forked, which spares it the imports. Its episodes wait less for each other than a user's do, so
that most kills fall among writes.
"""

import itertools
import json
import os
import random
import signal
import sys
import threading
import traceback
from pathlib import Path

import rollwright.experiment.run.perform
import rollwright.recording.dataset  # noqa: F401
from rollwright.cli import main
from rollwright.datasets import Dataset, backlog
from rollwright.results.folder import RunFolder
from tests.recording.walks import assert_in_step, faults, walk

EPISODES = 40
CHANGES = ("os.rename", "os.remove", "os.mkdir")


def forked(function, *arguments):
    """Its exit code."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        function(*arguments)
    except SystemExit as ending:
        os._exit(ending.code or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def command(home, at_change, delay_s):
    """It is killed at that change to the dataset or episodes.jsonl, or so long after it."""
    changes = itertools.count()

    def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        changing = event in CHANGES and "/dataset/" in str(arguments[0])
        appending = (
            event == "open" and str(arguments[0]).endswith("episodes.jsonl") and "a" in str(arguments[1])
        )
        if (changing or appending) and next(changes) == at_change:
            if delay_s:
                threading.Timer(delay_s, kill).start()
            else:
                kill()

    backlog._LINGER_S, backlog._MAX_BYTES = 0.002, 1
    sys.addaudithook(watch)
    os.dup2(os.open(home / "output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    sys.argv = [
        "rollwright",
        "run",
        str(home / "walk.yaml"),
        "--out",
        str(home / "out"),
        "--in-process",
        "--resume",
    ]
    main()


def verify(folder, count_file):
    """No line is without its episode, and no episode that was stored is gone."""
    if (folder.dataset / "meta/info.json").exists():
        dataset = Dataset(folder.dataset)
        assert len(dataset) >= int(count_file.read_text())
        for line in folder.read_episodes():
            assert dataset[line.pop("dataset_episode")].facts["line"] == line
        assert faults(folder.dataset) == {}
        count_file.write_text(str(len(dataset)))
    else:
        assert (folder.read_episodes(), count_file.read_text()) == ([], "0")


def kill_often(root, wanted):
    kills = behind = 0
    for number in itertools.count():
        draw, kwargs = random.Random(number), {"camera": number % 2 == 0}
        (home := root / str(number)).mkdir()
        (home / "walk.yaml").write_text(json.dumps({"runs": {"walk": walk(EPISODES, kwargs, num_envs=3)}}))
        folder, count_file = RunFolder.of(home / "out", "walk", 0), home / "stored"
        count_file.write_text("0")
        while code := forked(
            command,
            home,
            draw.randrange(70) if kills < wanted else -1,
            draw.choice([0, 0.01 * draw.random()]),
        ):
            assert code == -signal.SIGKILL, (home / "output.txt").read_text()
            assert forked(verify, folder, count_file) == 0, home
            kills, behind = kills + 1, behind + (len(folder.read_episodes()) < int(count_file.read_text()))
        assert forked(lambda f=folder, k=kwargs: assert_in_step(f, EPISODES, **k)) == 0, home
        if kills >= wanted:
            print(kills, behind)
            return


if __name__ == "__main__":
    kill_often(Path(sys.argv[1]), int(sys.argv[2]))
