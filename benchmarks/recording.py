"""Recording, writing and loading datasets, beside LeRobot 0.7.1: `make bench-datasets`.

Name some of `live`, `write`, `load` and `state` to run only those. `--tiny` only shows that they run.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from gymnasium import spaces

from benchmarks.rounds import interleave, report, seconds
from rollwright.datasets import Dataset, DatasetWriter
from rollwright.datasets.encoding import CODECS, STREAM_OPTIONS
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.results.folder import RunFolder

HZ, JOINTS, HEIGHT, WIDTH = 30, 6, 360, 640
CAMERAS = ("front", "top", "wrist")
VECTOR = {"dtype": "float32", "shape": (JOINTS,), "names": None}
VECTORS = {"observation.state": VECTOR, "action": VECTOR}
VIDEO = {"dtype": "video", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
VIDEOS = {f"observation.images.{camera}": VIDEO for camera in CAMERAS}


@functools.cache
def scene() -> np.ndarray:
    """Patches of colour under a camera's noise."""
    random = np.random.default_rng(0)
    patches = random.integers(20, 236, (HEIGHT // 20, WIDTH // 10, 3)).repeat(20, 0).repeat(20, 1)
    return (patches + random.normal(0, 3, patches.shape)).clip(0, 255).astype(np.uint8)


def frame(tick: int, camera: int) -> np.ndarray:
    left = (3 * tick + 200 * camera) % WIDTH
    return scene()[:, left : left + WIDTH].copy()


class Arm:
    """A driver whose joints go where they are told, with three cameras that pan."""

    action_space = spaces.Box(-1, 1, (JOINTS,), np.float32)
    observation_space = spaces.Dict(
        position=action_space,
        images=spaces.Dict(dict.fromkeys(CAMERAS, spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8))),
    )

    def __init__(self) -> None:
        self.pose, self.tick = np.zeros(JOINTS, np.float32), 0
        scene()

    def observe(self) -> dict:
        self.tick += 1
        images = {camera: frame(self.tick, number) for number, camera in enumerate(CAMERAS)}
        return {"position": self.position(), "images": images}

    def position(self) -> np.ndarray:
        return self.pose.copy()

    def command(self, target: np.ndarray) -> None:
        self.pose = np.array(target, np.float32)

    def advance(self, dt: float) -> None: ...
    def set_torque(self, on: bool) -> None: ...
    def close(self) -> None: ...


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def in_scratch(work: Callable[[Path], object]) -> float:
    with scratch() as folder:
        return seconds(lambda: work(folder / "out"))


def run(spec: dict, path: Path) -> Tally:
    config, tally = RunConfig(experiment="bench", name="run", seed=0, spec=spec, source_dir="."), Tally()
    path.mkdir()
    perform(config, RunFolder(path), tally, lambda _: None, resume=False)
    return tally


@contextmanager
def served_arm(folder: Path) -> Iterator[str]:
    os.environ["XDG_STATE_HOME"] = str(folder)
    (file := folder / "robot.yaml").write_text(
        f"{{driver: 'benchmarks.recording:Arm', max_speed: 2, home: {[0] * JOINTS}, control_hz: {HZ}}}"
    )
    command = [sys.executable, "-m", "rollwright", "serve", str(file), "--port", "0", "--approve", "never"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def live(tiny: bool) -> None:
    """The server and the run share this machine. Hardware sends its cameras as JPEG."""
    for link, quality in [("JPEG", 90), ("lossless", 0)]:
        with scratch() as folder, served_arm(folder) as address:
            kwargs = {"episode_duration_s": 1 if tiny else 20, "prefetch": True, "jpeg_quality": quality}
            spec = {"env": {"remote": address, "chunk": 10, "kwargs": kwargs}, "policy": {"type": "random"}}
            tally = run({**spec, "evaluate": {"episodes": 2 if tiny else 3}, "record": {}}, folder / "out")
            dataset = Dataset(folder / "out/dataset")
            due = round(kwargs["episode_duration_s"] * HZ) * len(dataset)
            stored = sum(1 for episode in dataset for camera in VIDEOS for _ in episode.frames(camera))
            late = sum(int(dataset.column(f"frame_late.{camera}").sum()) for camera in VIDEOS)
            times = [episode["time"] for episode in dataset]
            pause_s = max(after[0] - before[-1] for before, after in itertools.pairwise(times))
            dropped = len(CAMERAS) * due - stored + late
            print(
                f"live, {link}: {stored} of {len(CAMERAS) * due} frames, {late} of them late or repeated; "
                f"{tally.metrics['control_rate_hz']:.1f} Hz; {pause_s:.2f} s between episodes, with homing; "
                f"target none dropped: {'MISSED' if dropped > 0 else 'met'}",
                flush=True,
            )


def lerobot() -> type:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset


def write(tiny: bool) -> None:
    """Every writer has the same frames, codec and options."""
    from lerobot.configs.video import RGBEncoderConfig

    episodes, ticks = (1, 4) if tiny else (3, 150)
    vector = np.zeros(JOINTS, np.float32)
    rows = [
        {**dict.fromkeys(VECTORS, vector), **{name: frame(tick, n) for n, name in enumerate(VIDEOS)}}
        for tick in range(ticks)
    ]

    def ours(codec: str, path: Path) -> None:
        with DatasetWriter(path, fps=HZ, features=VECTORS | VIDEOS, codec=codec) as writer:
            for _ in range(episodes):
                with writer.episode("pan") as episode:
                    for row in rows:
                        episode.add(row)

    def alone(codec: str, path: Path) -> None:
        def encode(camera: str) -> None:
            with av.open(f"{path}-{camera}.mp4", "w") as container:
                stream = container.add_stream(CODECS[codec][0], HZ, options=CODECS[codec][1] | STREAM_OPTIONS)
                stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
                for row in rows:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(row[camera], format="rgb24")))
                container.mux(stream.encode(None))

        for _ in range(episodes):
            with ThreadPoolExecutor(len(VIDEOS)) as threads:
                list(threads.map(encode, VIDEOS))

    def theirs(codec: str, streaming: bool, path: Path) -> None:
        options = CODECS[codec][1]
        encoder = RGBEncoderConfig(
            vcodec="h264" if codec == "h264" else "libsvtav1",
            crf=int(options["crf"]),
            preset=options["preset"] if codec == "h264" else int(options["preset"]),
            extra_options={"tune": options["tune"]} if "tune" in options else {},
        )
        how = {"streaming_encoding": True, "encoder_drop_on_full": False}
        how = how if streaming else {"image_writer_threads": 4 * len(VIDEOS)}  # as lerobot-record has it
        dataset = lerobot().create("local/bench", HZ, VECTORS | VIDEOS, path, rgb_encoder=encoder, **how)
        for _ in range(episodes):
            for row in rows:
                dataset.add_frame({**row, "task": "pan"})
            dataset.save_episode()
        dataset.finalize()

    os.environ.setdefault("SVT_LOG", "1")
    for codec in CODECS:
        writers = {
            "ours": functools.partial(ours, codec),
            "the encoder alone": functools.partial(alone, codec),
            "LeRobot's PNG writer": functools.partial(theirs, codec, False),
            "LeRobot's streaming writer": functools.partial(theirs, codec, True),
        }
        costs = interleave(
            {n: functools.partial(in_scratch, w) for n, w in writers.items()}, 1 if tiny else 3
        )
        for name in list(writers)[1:]:
            target = 1.2 if name == "the encoder alone" else 1
            report(
                f"writing {codec}: our time over that of {name}", costs["ours"], costs[name], at_most=target
            )


def load(tiny: bool) -> None:
    """From opening to having every row. There are no cameras, which LeRobot would decode at each."""
    episodes, ticks = (2, 20) if tiny else (50, 300)
    with scratch() as folder:
        made = lerobot().create("local/bench", HZ, VECTORS, folder / "LeRobot", use_videos=False)
        with DatasetWriter(folder / "Rollwright", fps=HZ, features=VECTORS) as writer:
            for states in np.random.default_rng(0).random((episodes, ticks, JOINTS), np.float32):
                with writer.episode("hold") as episode:
                    episode.extend(dict.fromkeys(VECTORS, states))
                for state in states:
                    made.add_frame({**dict.fromkeys(VECTORS, state), "task": "hold"})
                made.save_episode()
        made.finalize()

        def ours(path: Path) -> list:
            return [[episode[name] for name in VECTORS] for episode in Dataset(path)]

        def theirs(path: Path) -> list:
            dataset = lerobot()("local/bench", root=path)
            return [[row[name] for name in VECTORS] for row in map(dataset.__getitem__, range(len(dataset)))]

        for path in (folder / "LeRobot", folder / "Rollwright"):
            readers = {
                r.__name__: functools.partial(seconds, functools.partial(r, path)) for r in (ours, theirs)
            }
            costs = interleave(readers, 1 if tiny else 3)
            label = f"loading what {path.name} wrote: LeRobot's time over ours"
            report(label, costs["theirs"], costs["ours"], at_least=10)


def balance(observations: np.ndarray) -> np.ndarray:
    return (observations @ np.array([0.1, 0.5, 10, 2]) > 0).astype(np.int64)


def state(tiny: bool) -> None:
    """Whole runs, in a process that has imported pyarrow. A random policy's episodes last 22 ticks."""
    balancing = {"type": "callable", "target": "benchmarks.recording:balance", "batched": True}
    for name, policy, episodes in [("random", {"type": "random"}, 8000), ("balancing", balancing, 400)]:
        spec = {"env": {"id": "CartPole-v1", "num_envs": 8}, "policy": policy}
        spec["evaluate"] = {"episodes": episodes // 50 if tiny else episodes}
        cpu_s: dict[str, list[float]] = {"with": [], "without": []}

        def cost(kind: str, spec: dict = spec, cpu_s: dict = cpu_s) -> float:
            began = time.process_time()
            took = in_scratch(functools.partial(run, {**spec, "record": {} if kind == "with" else None}))
            cpu_s[kind].append(time.process_time() - began)
            return took

        costs = interleave({kind: functools.partial(cost, kind) for kind in cpu_s}, 1 if tiny else 5)
        label = f"CartPole x8, {name} policy: with record over without"
        report(label, costs["with"], costs["without"], at_most=1.25)
        report("  in CPU time", cpu_s["with"][1:], cpu_s["without"][1:])


def main() -> None:
    parts = {part.__name__: part for part in (live, write, load, state)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    with scratch() as home:
        os.environ["HF_HOME"] = str(home)
        for name in arguments.parts:
            parts[name](arguments.tiny)


if __name__ == "__main__":
    main()
