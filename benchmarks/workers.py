"""Two cores: collecting beside two bare processes, where a training's time goes, and `auto` against 0.

A gain is the speed on two cores over that on one. Bare processes only step envs, and wait for nobody. Ours
collects as in `benchmarks.collect`, once `workers: auto` has settled; a camera's network has a thread for
each core. Whole runs include the start of their workers. A missed target is followed by its profile.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from multiprocessing.connection import Connection
from unittest import mock

import gymnasium

from benchmarks import collect, scaling, train
from benchmarks.rounds import hold_to_cores, interleave, report, seconds
from rollwright import timing
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.auto import with_auto_workers
from rollwright.envs.subprocess.pool import Worker
from rollwright.envs.subprocess.workers import WorkerEnvs
from rollwright.experiment.cores import usable_cores
from rollwright.kernels.second_core import SecondCore

CHEETAH, CAMERA = "HalfCheetah-v5", "benchmarks.workers:CameraArm-v0"
ENVS, TARGET, SETTLING_S = 16, 0.85, 10
LEAST_BARE_GAIN = 1.3  # below it, the target would ask for next to no gain
NO_SLOWER = 0.98  # two runs of the same code differ by about this much
if "CameraArm-v0" not in gymnasium.registry:
    gymnasium.register("CameraArm-v0", "rollwright.robot:SimArmEnv", disable_env_checker=True)


def step_when_told(task: str, steps: int, connection: Connection) -> None:
    work = collect.envs_alone(task, ENVS // 2, steps)
    while connection.recv():
        connection.send(work())


@contextlib.contextmanager
def two_bare_processes(task: str, steps: int) -> Iterator[Callable[[], object]]:
    """This one and another, with half of the envs each."""
    ours, theirs = multiprocessing.Pipe()
    other = multiprocessing.get_context("spawn").Process(target=step_when_told, args=(task, steps, theirs))
    other.start()
    theirs.close()
    half = collect.envs_alone(task, ENVS // 2, steps)
    try:
        yield lambda: (ours.send(True), half(), ours.recv())
    finally:
        ours.send(False)
        other.join()


def on_cores(cores: int, work: Callable[[], object], profile: Counter[str]) -> float:
    """The work's seconds. Those of its timers are added to the profile."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cores)
    time.sleep(0.02)  # until the last contender's threads have stopped spinning
    timing.reset()
    profile["all"] += (cost := seconds(work))
    profile.update({path: timer.total_ms / 1000 for path, timer in timing.snapshot().items()})
    return cost


def parts(profile: Counter[str]) -> dict[str, float]:
    envs, inference = profile["step/env_step/sim_step"] + profile["reset"], profile["step/policy_inference"]
    loop = profile["step"] + profile["reset"] - envs - inference
    return {
        "envs, with waking and waiting": envs,
        "the policy": inference,
        "the loop, with gathering the workers' rows": loop,
        "values, GAE and stats": profile["all"] - envs - inference - loop,
    }


def collecting(label: str, task: str, steps: int, rounds: int) -> None:
    spec = EnvSpec(id=task, num_envs=ENVS, workers="auto")
    with contextlib.ExitStack() as stack:
        auto = stack.enter_context(contextlib.closing(with_auto_workers(make_envs(spec), spec, 0, cores=2)))
        ours = partial(collect.collecting, steps=steps)
        shared, alone, deadline = ours(auto), ours(make_envs(spec)), time.monotonic() + SETTLING_S
        while not auto.workers and time.monotonic() < deadline:
            shared()
        fixed = WorkerEnvs(spec.model_copy(update={"workers": 2}), cores=2)
        works = {
            "one core": (1, alone),
            "workers: 0": (2, alone),
            "workers: 2": (2, ours(stack.enter_context(contextlib.closing(fixed)))),
            "auto": (2, shared),
            "one bare": (1, collect.envs_alone(task, ENVS, steps)),
            "two bare": (2, stack.enter_context(two_bare_processes(task, steps))),
        }
        profiles: dict[str, Counter[str]] = {name: Counter() for name in works}
        costs = interleave({name: partial(on_cores, *works[name], profiles[name]) for name in works}, rounds)
    rate = ENVS * steps / statistics.median(costs["auto"])
    print(f"collecting {label} x{ENVS}: {rate:,.0f} steps a second; auto chose {auto.workers}")
    report("  gain of two bare processes", costs["one bare"], costs["two bare"])
    for name in ("workers: 0", "workers: 2", "auto"):
        report(f"  gain of two cores with {name}", costs["one core"], costs[name])
    gains, bare = (
        [one / two for one, two in zip(costs[a], costs[b], strict=True)]
        for a, b in (("one core", "auto"), ("one bare", "two bare"))
    )
    if statistics.median(bare) < LEAST_BARE_GAIN:
        print("  the second core is too busy to judge by")
        return
    report("  auto's gain, against that of the bare processes", gains, bare, at_least=TARGET)
    if statistics.median(a / b for a, b in zip(gains, bare, strict=True)) < TARGET:
        show_floor(profiles, (rounds + 1) * steps, statistics.median(bare))


def show_floor(profiles: Mapping[str, Counter[str]], steps: int, bare_gain: float) -> None:
    one, two = parts(profiles["one core"]), parts(profiles["auto"])
    print(f"    {'microseconds a step':<44} one core     auto")
    for name in one:
        print(f"    {name:<44} {1e6 * one[name] / steps:8.0f} {1e6 * two[name] / steps:8.0f}")
    envs, *others = one.values()
    floor = (envs + sum(others)) / (envs / bare_gain + sum(others))
    print(f"    with envs as fast as the bare ones and the rest on one core, it is {floor / bare_gain:.2f}")


def training(task: str, workers: int | str, steps: int | None = None) -> dict:
    (case,) = (case for case in train.CASES if case.task == task)
    keys = {**case.train, "steps": steps or case.train["steps"]}
    return {"env": {"id": task, "num_envs": train.ENVS, "workers": workers}, "train": keys}


def auto_against_none(task: str, steps: int, rounds: int) -> None:
    runs = {str(workers): partial(scaling.run, training(task, workers, steps)) for workers in (0, "auto")}
    costs = interleave({name: partial(seconds, run) for name, run in runs.items()}, rounds)
    label = (
        f"{task} x{train.ENVS}, {steps:,} steps in {statistics.median(costs['auto']):.2f} s: auto against 0"
    )
    report(label, costs["0"], costs["auto"], at_least=NO_SLOWER)


def time_inside(steps: int) -> None:
    """As the run's own thread spends it. A wait for the worker doesn't count, even while that steps."""
    from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

    spent_s: Counter[str] = Counter()

    def clocked(name: str, owner: type, method: str) -> contextlib.AbstractContextManager:
        inner = getattr(owner, method)

        def call(*arguments: object) -> object:
            start = time.perf_counter()
            result = inner(*arguments)
            spent_s[name] += time.perf_counter() - start
            return result

        return mock.patch.object(owner, method, call)

    timing.reset()
    with (
        clocked("the simulator's step", HalfCheetahEnv, "step"),
        clocked("the update's compiled kernels", SecondCore, "run"),
        clocked("waiting for the worker", Worker, "answer"),
    ):
        total_s = seconds(partial(scaling.run, training(CHEETAH, "auto", steps)))
    inside_s = spent_s.total() - spent_s["waiting for the worker"]
    label = f"{CHEETAH} x{train.ENVS} in {total_s:.2f} s: share in the simulator or in kernels"
    report(label, [inside_s], [total_s], at_least=TARGET)
    if inside_s < TARGET * total_s:
        timers = {path: timer.total_ms / 1000 for path, timer in timing.snapshot().items()}
        stepping_s = spent_s["the simulator's step"] + spent_s["waiting for the worker"]
        spent_s["wrappers, and stacking the envs' rows"] = timers["step/env_step/sim_step"] - stepping_s
        spent_s["the policy"] = timers["step/policy_inference"]
        spent_s["the loop and its connectors"] = (
            timers["step"] - timers["step/env_step/sim_step"] - spent_s["the policy"]
        )
        spent_s["values, GAE, stats, checkpoints and the start"] = total_s - spent_s.total()
        for name, part_s in spent_s.most_common():
            print(f"    {name:<48} {100 * part_s / total_s:5.1f}%")


PARTS = {
    "cheetah": lambda size: collecting(CHEETAH, CHEETAH, 256, size(15)),
    "camera": lambda size: collecting("the simulated arm's camera", CAMERA, 32, size(9)),
    "inside": lambda size: time_inside(size(102_400)),
    "auto": lambda size: [
        auto_against_none("CartPole-v1", 51_200, size(11)),
        auto_against_none(CHEETAH, 4096, size(11)),  # it is over before a worker could help
        auto_against_none(CHEETAH, 51_200, size(4)),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--share", type=float, default=1, help="of the usual rounds, for a quick look")
    options = parser.parse_args()
    if usable_cores() < 2:
        parser.error("this needs two cores")
    hold_to_cores(2)
    warnings.simplefilter("ignore")
    for name in options.only:
        PARTS[name](lambda usual: max(round(options.share * usual), 1))


if __name__ == "__main__":
    main()
