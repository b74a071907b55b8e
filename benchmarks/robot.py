"""The robot link on loopback: a step against a bare gRPC stream, a stop's delay, and idling with prefetch.

Servers are processes of their own, as in use. The arm here is a driver that only notes the time.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import grpc
import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.rounds import interleave, report
from rollwright.robot import RemoteEnv
from rollwright.robot.client.connection import Connection
from rollwright.robot.client.slot import RemoteSlot

JOINTS, HZ, CHUNK = 14, 30, 30
LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class FreeEnv(gymnasium.Env):
    """Its step costs nothing."""

    action_space = spaces.Box(-1, 1, (JOINTS,))

    def __init__(self, cameras: int) -> None:
        images = {f"camera_{n}": spaces.Box(0, 255, (360, 640, 3), np.uint8) for n in range(cameras)}
        self.observation_space = spaces.Dict({"joints": self.action_space, **images})
        self._observation = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self._observation, {}

    def step(self, action):
        return self._observation, 0.0, False, False, {}


class TimedArm:
    """Hardware whose observation is when it was last commanded: the clock is the machine's, so shared."""

    action_space = FreeEnv.action_space
    observation_space = spaces.Dict({"commanded": spaces.Box(0, np.inf, (512,), np.float64)})

    def __init__(self) -> None:
        self._target, self._times = np.zeros(JOINTS), [0.0] * 512

    def observe(self):
        return {"commanded": np.array(self._times[-512:])}

    def position(self):
        return self._target

    def command(self, target):
        self._target = target
        self._times.append(time.monotonic())

    def set_torque(self, on): ...

    def close(self): ...


@contextlib.contextmanager
def started(*arguments: str) -> Iterator[str]:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *arguments], text=True, **pipes) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def served(folder: Path, robot: dict) -> contextlib.AbstractContextManager[str]:
    (folder / "robot.yaml").write_text(json.dumps(robot))
    return started("rollwright", "serve", str(folder / "robot.yaml"), "--port", "0", "--approve", "never")


def serve_bare(size: int) -> None:
    reply = os.urandom(size)
    echo = grpc.stream_stream_rpc_method_handler(lambda requests, _: (reply for _ in requests))
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("bare", {"Echo": echo})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    signal.pause()


def step_cost(folder: Path, cameras: int, steps: int, target: float) -> None:
    action = np.zeros(JOINTS, np.float32)
    size = action.nbytes + cameras * 360 * 640 * 3
    robot = {"env": {"target": "benchmarks.robot:FreeEnv", "kwargs": {"cameras": cameras}}}
    with (
        served(folder, robot) as address,
        started("benchmarks.robot", str(size)) as bare_address,
        grpc.insecure_channel(bare_address, LIMITS) as channel,
        RemoteEnv(address) as env,
    ):
        requests, request = SimpleQueue(), action.tobytes()
        replies = channel.stream_stream("/bare/Echo")(iter(requests.get, None))

        def median_s(step) -> float:
            times = [time.perf_counter()]
            for _ in range(steps):
                step()
                times.append(time.perf_counter())
            return float(np.median(np.diff(times)))

        def ours() -> float:
            env.reset()
            return median_s(lambda: env.step(action))

        costs = interleave(
            {"ours": ours, "bare": lambda: median_s(lambda: (requests.put(request), next(replies)))},
            rounds=21,
        )
        requests.put(None)
    ours_us, bare_us = (statistics.median(costs[name]) * 1e6 for name in ("ours", "bare"))
    label = f"step, {cameras} cameras ({ours_us:.0f} us) / bare stream ({bare_us:.0f} us)"
    report(label, costs["ours"], costs["bare"], at_most=target)


def stop_delay(address: str, stops: int = 30) -> None:
    """How long after the call to `stop` a target still reached the driver."""
    late, last, confirmed = [], [], []
    with RemoteEnv(address, episode_cooldown_s=0) as env, Connection(address) as control:
        env.reset()
        for _ in range(stops):
            asked: list[float] = []

            def stop(asked: list[float] = asked) -> None:
                asked.append(time.monotonic())
                env.stop()
                confirmed.append(time.monotonic() - asked[0])

            stopper = threading.Timer(random.uniform(3, 4) / HZ, stop)
            stopper.start()
            env.step_chunk(np.zeros((100 * HZ, JOINTS)))
            stopper.join()
            control.call("Release")
            commanded = env.reset()[0]["commanded"][:-1]  # all but the reset's own, at torque-on
            last.append(commanded[-1] - asked[0])
            late.append(int((commanded > asked[0]).sum()))
    worst = max(0.0, *last) * HZ
    print(
        f"stop: the last target went out at worst {worst:.2f} ticks after the call ({sum(late)} targets in "
        f"{stops} stops; confirmed in {statistics.median(confirmed) * 1e3:.0f} ms)  "
        f"target <= 1 tick: {'met' if worst <= 1 else 'MISSED'}"
    )


def idle_share(address: str, prefetch: bool, ticks: int = 360) -> float:
    slot, ran = RemoteSlot(address, chunk=CHUNK, prefetch=prefetch, episode_cooldown_s=0), 0
    with contextlib.closing(slot):
        slot.reset(np.array([True]))
        while ran < ticks:
            time.sleep(CHUNK / 3 / HZ)  # inference
            slot.send(np.zeros((1, CHUNK, JOINTS), np.float32))
            step = slot.receive()
            ran += int(step.ticks[0])
    times = step.observation["commanded"][0, -ran:]
    return max(0.0, 1 - (ran - 1) / HZ / (times[-1] - times[0]))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        step_cost(folder, cameras=0, steps=1000, target=2)
        step_cost(folder, cameras=3, steps=100, target=1.5)
        arm = {"driver": "benchmarks.robot:TimedArm", "control_hz": HZ, "max_speed": 1, "home": [0] * JOINTS}
        with served(folder, arm) as address:
            stop_delay(address)
            with_it, without = idle_share(address, True), idle_share(address, False, ticks=150)
    verdict = "met" if with_it < 0.02 else "MISSED"
    print(f"idle with prefetch: {with_it:.2%} (without: {without:.1%})  target < 2%: {verdict}")


if __name__ == "__main__":
    serve_bare(int(sys.argv[1])) if sys.argv[1:] else main()
