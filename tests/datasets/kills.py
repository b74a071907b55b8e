"""`python kills.py FOLDER PLAN` kills writers with SIGKILL, and checks what each one left.

A fork for each writer and each check spares the imports, and keeps this process free of threads.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from samples import FEATURES, FPS, assert_holds, rows

from rollwright.datasets import Dataset, DatasetWriter
from rollwright.datasets.check import Check
from rollwright.datasets.folder import Folder
from rollwright.datasets.reader import Source

EXTRAS = {"clock_s": {"dtype": "float32", "shape": [1]}}
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")


def columns(index):
    values = rows(index, 3 + index % 5)
    return values | {"clock_s": values["next.reward"] + 1}


def task(index):
    return f"task {index // 2}"


def record(folder, count, pipe):
    """Add `count` episodes, and tell `pipe` each time how many are safe."""
    with DatasetWriter(folder, fps=FPS, features=FEATURES, extras=EXTRAS) as writer:
        writer.episode("never finished").extend(columns(0))
        for index in range(len(writer), len(writer) + count):
            episode = writer.episode(task(index))
            episode.extend(columns(index))
            wait = index % 3 != 1
            assert episode.finish({"seed": index}, wait=wait) == index
            if wait:
                os.write(pipe, b"%d\n" % (index + 1))


def verify(folder, safe, tidy):
    if not (folder / "meta/info.json").exists():
        assert safe == 0
        return
    dataset = Dataset(folder)
    assert len(dataset) >= safe
    for index, episode in enumerate(dataset):
        assert (episode.task, episode.facts) == (task(index), {"seed": index})
        assert_holds(episode, columns(index))
    check = Check(Source(Folder(folder))).run()
    assert check.faults == {}
    # LeRobot takes every table that it finds, in the order of their names, and goes by position.
    for kind, column, total in [("data", "index", "frames"), ("meta/episodes", "episode_index", "episodes")]:
        tables = [
            pq.read_table(path, columns=[column]) for path in sorted(folder.glob(f"{kind}/*/*.parquet"))
        ]
        found = [number for table in tables for number in table[column].to_pylist()]
        count = json.loads((folder / "meta/info.json").read_text())[f"total_{total}"]
        assert found == list(range(count if tidy else max(count, len(found))))
    if tidy:
        assert (check.notes, list(folder.rglob(".*"))) == ([], [])
        assert len(list(folder.rglob("*.mp4"))) == len(dataset)


def fork(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run(folder, count, safe, at_change=None, at_moment=None):
    """One writer: whether it was killed, and how many episodes are safe.

    It is killed just before that change to its files, or else after its first episode, by that many times the
    time that this took.
    """
    reading, writing = os.pipe()

    def writer():
        changes = itertools.count()

        def watch(event, _):
            if event in CHANGES and next(changes) == at_change:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        record(folder, count, writing)

    pid = fork(writer)
    os.close(writing)
    with open(reading) as pipe:
        if at_moment is not None:
            started = time.monotonic()
            safe = int(pipe.readline())
            time.sleep(at_moment * (time.monotonic() - started))
            os.kill(pid, signal.SIGKILL)
        safe = max([safe, *map(int, pipe)])
    code = exit_code(pid)
    assert code in (0, -signal.SIGKILL)
    assert exit_code(fork(verify, folder, safe, code == 0)) == 0, (folder, at_change, at_moment)
    return code != 0, safe


def seeded(root):
    """100 kills, five to a dataset, so that some fall while a writer tidies up after the one before."""
    kills = finished = 0
    for number in range(20):
        folder, safe, draw = root / str(number), 0, random.Random(number)
        for _ in range(5):
            when = draw.choice([{"at_change": draw.randrange(60)}, {"at_moment": draw.random()}])
            killed, safe = run(folder, 500, safe, **when)
            kills += killed
        finished += safe
        run(folder, 2, safe)
    print(kills, finished)


def every_step(root):
    """A kill before each change that stores a third episode. What each left stays in `root`, as killed-N."""
    run(root / "start", safe := 2, 0)
    for step in itertools.count():
        folder = shutil.copytree(root / "start", root / "work")
        killed, _ = run(folder, 1, safe, at_change=step)
        if not killed:
            break
        shutil.copytree(folder, root / f"killed-{step}")
        run(folder, 1, safe)
        shutil.rmtree(folder)
    print(step, safe)


if __name__ == "__main__":
    np.testing.assert_array_equal(columns(0)["action"], columns(0)["action"])  # imports, before any fork
    {"seeded": seeded, "every_step": every_step}[sys.argv[2]](Path(sys.argv[1]))
