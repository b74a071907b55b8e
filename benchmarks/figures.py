"""Our side of each ratio of `make bench`, as a cost: lower is better.

`regression` runs this one file in both trees, where `benchmarks` and `rollwright` are that tree's own. So it
imports them late, and uses only names that every commit since the first release has.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import Mock

Cost = Callable[[], float]
cleanup = contextlib.ExitStack()


@dataclasses.dataclass(frozen=True)
class Figure:
    benchmark: str
    label: str
    prepare: Callable[[], Cost]  # warms up, too
    timed: bool = True  # or else a count of bytes that hardly varies


def scratch() -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory()))


def warmed(cost: Cost) -> Cost:
    cost()
    return cost


def collecting(task: str, count: int) -> Cost:
    from benchmarks import collect, rounds

    return warmed(partial(rounds.seconds, collect.ours(task, count)))


def training(task: str, share: float) -> Cost:
    """A share of the steps: every update costs the same, and short rounds see less of the machine's drift."""
    from benchmarks import train

    (case,) = (case for case in train.CASES if case.task == task)
    train.EPISODES = 1  # the evaluation is not timed

    def cost(steps: int) -> float:
        return train.ours(dataclasses.replace(case, train={**case.train, "steps": steps}), case.seeds[0])[0]

    cost(train.ENVS * case.train["rollout_steps"])
    return partial(cost, round(share * case.train["steps"]))


def updating(task: str, updates: int, **policy: object) -> Cost:
    """The time that a short training, with the settings of `train`, spends in its updates."""
    from benchmarks import scaling, train
    from rollwright import timing

    (case,) = (case for case in train.CASES if case.task == task)
    keys = {**case.train, "steps": updates * train.ENVS * case.train["rollout_steps"]}
    spec = {"env": {"id": task, "num_envs": train.ENVS}, "policy": {"type": "mlp", **policy}, "train": keys}

    def cost() -> float:
        timing.reset()
        scaling.run(spec)
        return timing.snapshot()["learn/update"].total_ms

    return warmed(cost)


def in_workers() -> Cost:
    """The steps of an evaluation, without the workers' start. The first release has no `auto`."""
    from benchmarks import scaling
    from rollwright import timing

    env = {"id": "HalfCheetah-v5", "num_envs": 16, "workers": 2, "max_episode_steps": 500}

    def cost() -> float:
        timing.reset()
        scaling.run({"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 16}})
        return timing.snapshot()["step"].total_ms

    return warmed(cost)


def batching() -> Cost:
    import numpy as np

    from benchmarks import batches, rounds
    from rollwright.data import Batch, Episode

    random = np.random.default_rng(0)
    data = [batches._columns(random) for _ in range(batches.EPISODES)]

    def build(episodes: list[Episode]) -> None:
        batch = Batch()
        batch.add_episodes(episodes)
        batch.build()

    def cost() -> float:
        episodes = [Episode() for _ in data]
        for episode, columns in zip(episodes, data, strict=True):
            episode.extend(**columns)
        return rounds.seconds(partial(build, episodes))

    return warmed(cost)


def timer(memory: bool) -> Cost:
    sys.modules["mlagents_envs.timers"] = Mock()  # the peer: imported, but never called
    from benchmarks import timers

    cost = warmed(partial(timers.nested, timers.Timer))
    if memory:
        return lambda: timers.peak_bytes(10 * timers.PAIRS) / timers.peak_bytes(timers.PAIRS)
    return cost


def starting(*arguments: str) -> Cost:
    from benchmarks import startup

    return warmed(partial(startup.start, sys.executable, *arguments))


def growth(envs: int, memory: bool = False) -> Cost:
    from benchmarks import rounds, scaling

    small, large = scaling.pendulum(8, 10_240), scaling.pendulum(envs, 102_400)
    scaling.run(small)
    if memory:
        return lambda: scaling.peak_bytes(large) / scaling.peak_bytes(small)

    def cost() -> float:
        before, during, after = (rounds.seconds(partial(scaling.run, spec)) for spec in (small, large, small))
        return 2 * during / (before + after)

    return cost


def stacked_frames() -> Cost:
    from benchmarks import scaling

    def camera(steps: int) -> dict:
        return {
            "env": {"target": "benchmarks.scaling:Camera"},
            "connectors": {"observation": [{"type": "frame_stack", "frames": scaling.FRAMES}]},
            "train": {"steps": steps, "rollout_steps": steps, "epochs": 1},
        }

    scaling.run(camera(64))
    steps = scaling.ROLLOUT_STEPS
    return lambda: scaling.peak_bytes(camera(2 * steps)) - scaling.peak_bytes(camera(steps))


def reading(times: int = 1) -> Cost:
    from benchmarks import reader, rounds

    log = reader.write_log(scratch() / "log.tfevents", reader.scalar_records(reader.POINTS), times)
    return warmed(partial(rounds.seconds, partial(reader.read_scalars, log)))


def reading_growth() -> Cost:
    small, large = reading(), reading(times=10)
    return lambda: large() / small()


def reading_images() -> Cost:
    from benchmarks import reader

    image = reader.summary("camera", reader.nested(4, reader.nested(4, bytes(reader.IMAGE_BYTES))))
    records, path = reader.event(1.7e9, 0, image) + reader.scalar_records(1), scratch() / "images.tfevents"

    def peak(size: float) -> float:
        return reader.peak_megabytes(reader.write_log(path, records, math.ceil(size / reader.IMAGE_BYTES)))

    return lambda: peak(2e9) / peak(2e8)


def further_run() -> Cost:
    from benchmarks import overnight

    run = partial(overnight.run, scratch(), episodes=5)
    return lambda: run(1 + overnight.FURTHER_RUNS) - run(1)


def two_jobs() -> Cost:
    from benchmarks import overnight

    run = partial(overnight.run, scratch(), overnight.BUSY_RUNS, overnight.BUSY_EPISODES // 10)
    return lambda: run(jobs=2) / run(jobs=1)


def collect_growth() -> Cost:
    from benchmarks import overnight

    folder = scratch()
    overnight.run(folder, 1, episodes=20)
    few, many = (overnight.multiply(folder / "out", folder / str(runs), runs) for runs in (100, 1000))
    collect = partial(overnight.python, "-m", "rollwright", "collect")
    return lambda: collect(many) / collect(few)


def robot_step(cameras: int, steps: int) -> Cost:
    from benchmarks import robot, rounds

    folder = scratch()
    os.environ["XDG_STATE_HOME"] = str(folder)
    keys = {"env": {"target": "benchmarks.robot:FreeEnv", "kwargs": {"cameras": cameras}}}
    env = cleanup.enter_context(robot.RemoteEnv(cleanup.enter_context(robot.served(folder, keys))))
    step = partial(env.step, env.action_space.sample())

    def cost() -> float:
        env.reset()
        return statistics.median(rounds.seconds(step) for _ in range(steps))

    return warmed(cost)


FIGURES = [
    Figure("collect", "CartPole x8", partial(collecting, "CartPole-v1", 8)),
    Figure("collect", "nested spaces x8", partial(collecting, "NestedSpaces-v0", 8)),
    Figure("collect", "CartPole x64", partial(collecting, "CartPole-v1", 64)),
    Figure("collect", "HalfCheetah x8", partial(collecting, "HalfCheetah-v5", 8)),
    Figure("train", "CartPole", partial(training, "CartPole-v1", 0.2)),
    Figure("train", "HalfCheetah", partial(training, "HalfCheetah-v5", 0.1)),
    Figure("update", "CartPole", partial(updating, "CartPole-v1", 40)),
    Figure("update", "HalfCheetah", partial(updating, "HalfCheetah-v5", 3)),
    Figure(
        "update", "2x256 relu", partial(updating, "HalfCheetah-v5", 1, hidden=[256, 256], activation="relu")
    ),
    Figure("workers", "HalfCheetah x16 in two workers", in_workers),
    Figure("batches", "episodes to a batch", batching),
    Figure("timers", "one nested timer", partial(timer, memory=False)),
    Figure("timers", "memory at 10x the calls", partial(timer, memory=True)),  # it varies with the times
    Figure("startup", "import rollwright.timing", partial(starting, "-c", "import rollwright.timing")),
    Figure("startup", "rollwright --help", partial(starting, "-m", "rollwright", "--help")),
    Figure("scaling", "time at 10x the steps", partial(growth, 8)),
    Figure("scaling", "time at 10x the envs", partial(growth, 80)),
    Figure("scaling", "memory at 10x the steps", partial(growth, 8, memory=True), timed=False),
    Figure("scaling", "memory a step with stacked frames", stacked_frames, timed=False),
    Figure("reader", "200,000 points", reading),
    Figure("reader", "time at 10x the points", reading_growth),
    Figure("reader", "memory at 10x the images", reading_images, timed=False),
    Figure("overnight", "each further run", further_run),
    Figure("overnight", "--jobs 2 over --jobs 1", two_jobs),
    Figure("overnight", "collect at 10x the runs", collect_growth),
    Figure("robot", "a step with no camera", partial(robot_step, 0, 1000)),
    Figure("robot", "a step with 3 cameras", partial(robot_step, 3, 100)),
]


def answer(figure: Figure) -> None:
    """Prepare, say so, and then print one round's cost for each line of input."""
    import rollwright

    if not Path(rollwright.__file__).is_relative_to(Path.cwd()):
        sys.exit(f"{rollwright.__file__} was imported in place of the Rollwright in {Path.cwd()}")
    answers = sys.stdout
    with cleanup, contextlib.redirect_stdout(sys.stderr):
        cost = figure.prepare()
        print(0, file=answers, flush=True)
        for _ in sys.stdin:
            print(float(cost()), file=answers, flush=True)


if __name__ == "__main__":
    answer(FIGURES[int(sys.argv[1])])
