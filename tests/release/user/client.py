"""A user's scripts for a robot, in the first release's API. `client.py NAME ADDRESS` prints what one saw."""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np

from rollwright.robot import RemoteEnv, RobotError


def refusal(call, *arguments):
    try:
        call(*arguments)
    except RobotError as error:
        return error.code
    return None


def told(step):
    observation, reward, terminated, truncated, info = step
    known = {key: info.get(key) for key in ("executed", "clamped", "end_reason", "is_success")}
    ended = {"terminated": terminated, "truncated": truncated}
    return {**observation, "reward": reward, **ended, **known, "frames": info.get("frames", {}).get("image")}


def simulated(env):
    """On an unpaced sim-arm, which repeats exactly."""
    env.set_task("raise the arm")
    env.set_episode_timing(duration_s=1)
    yield {"joints": env.joint_names, "units": env.units, "hz": env.control_hz, "hardware": env.hardware}
    yield env.reset(seed=3)[0]
    yield told(env.step(np.float32([0, 0.05, 0.05, 0])))
    yield {"refused": refusal(env.step, np.float32([0, np.nan, 0, 0]))}
    env.push_status({"score": 1.5}, "going up")
    env.request_frames("image", 4)
    yield told(env.step_chunk(np.linspace([0, 0.1, 0.1, 0], [0.5, 1.2, 1, 0.3], 10)))
    yield env.observe()
    yield told(env.step_chunk(np.tile([0.2, 0.8, 0.8, 0], (40, 1))))
    env.reset(seed=4)
    env.stop()
    yield {"refused": refusal(env.reset)}


def tagged(first, count):
    return np.float32([[0.5, -0.4, tag] for tag in range(first, first + count)])


def stop_in_mid_chunk(env):
    while ", 110.0]}" not in Path("arm.jsonl").read_text():
        time.sleep(0.005)
    env.stop()


def paced(env):
    """On the logged arm, whose third joint tells which rows ran."""
    env.reset()
    yield told(env.step_chunk(tagged(1, 10)))
    stopping = threading.Thread(target=stop_in_mid_chunk, args=[env], daemon=True)
    stopping.start()
    yield told(env.step_chunk(tagged(101, 3000)))
    stopping.join()
    yield {"refused": refusal(env.reset)}


def start(env):
    yield {"refused": refusal(env.reset)}


def helped(env):
    env.reset()
    yield told(env.step_chunk(tagged(1, 3000)))


_chunks = iter(range(1, 10**6, 100))


def policy(observation):
    return tagged(next(_chunks), 10)


if __name__ == "__main__":
    with RemoteEnv(sys.argv[2], episode_cooldown_s=0) as remote:
        seen = list(globals()[sys.argv[1]](remote))
    Path("seen.json").write_text(json.dumps(seen, default=lambda array: array.tolist()))
