"""A tracker's process. Its input is one line of request, and anything more or its end says to finish.

Its output is a JSON line for each warning, and while it finishes an empty line for each step of progress.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from rollwright.experiment.trackers.follower import Follower
from rollwright.experiment.trackers.interface import Tracker
from rollwright.experiment.trackers.mlflow_tracker import MlflowTracker
from rollwright.experiment.trackers.redaction import Redactor
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.experiment.trackers.wandb_tracker import WandbTracker
from rollwright.experiment.trackers.writer_tracker import WriterTracker
from rollwright.results.experiment import read_experiment

MOST_WARNINGS, MOST_CHARACTERS = 5, 400


def main() -> bool:
    """Return whether the tracker has got everything."""
    os.nice(5)
    requests = os.fdopen(os.dup(0), "rb", buffering=0)  # a buffer's lock would outlast exit
    replies = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nobody is there to answer a login prompt
    os.dup2(2, 1)
    request = json.loads(requests.readline())
    spec = TrackerSpec.model_validate(request["spec"])
    path = Path(request["path"])
    store = Path(request["store"])
    sys.path[:0] = request["import_paths"]
    specs = {run.name: run.spec for run in read_experiment(path).runs}
    redactor = Redactor([*specs.values(), spec.kwargs], spec.hide, os.environ)
    over, warned = threading.Event(), set[str]()

    def reply(line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # the command was killed; its runs must still be ended
            os.write(replies, f"{line}\n".encode())

    def warn(text: str) -> None:
        if text not in warned and len(warned) < MOST_WARNINGS:
            warned.add(text)
            reply(json.dumps(redactor.text(text)[:MOST_CHARACTERS]))

    def beat() -> None:
        if over.is_set():
            signal.alarm(int(spec.timeout_s) + 5)  # ends a hang even where the command is gone
            reply("")

    def await_the_end() -> None:
        requests.readline()
        over.set()
        beat()

    threading.Thread(target=await_the_end, daemon=True).start()
    try:
        tracker = _tracker(spec, store, warn)
        beat()
        keys = None if request["keys"] is None else set(request["keys"])
        return Follower(tracker, path, store, keys, redactor, warn, beat).follow(over.wait)
    except Exception as error:
        traceback.print_exc()
        warn(str(error))
        return False


def _tracker(spec: TrackerSpec, store: Path, warn: Callable[[str], None]) -> Tracker:
    if spec.type == "wandb":
        return WandbTracker(spec, store, warn)
    return MlflowTracker(spec) if spec.type == "mlflow" else WriterTracker(spec)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
