import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.robot import RemoteEnv
from rollwright.robot.drivers.sim_arm.env import SimArmEnv
from tests.robot.drivers.sim_arm.test_sim_arm import solve
from tests.robot.servers import serve


def play(env, seed, reach):
    observation, _ = env.reset(seed=seed)
    pose = np.concatenate([solve(offset) for offset in observation["to_target"].reshape(-1, 3)])
    steps = [env.step((pose * reach).astype(np.float32))]
    while not any(steps[-1][2:4]):
        steps.append(env.step((pose * reach).astype(np.float32)))
    return steps


def test_the_served_arms_move_score_and_end_as_the_local_ones_do(tmp_path):
    limits = {"control_hz": 20, "max_speed": 1.5}
    robot = {"driver": "sim-arm", "options": {"arms": 2}, "home": [0, 0, 0, None] * 2, "realtime": False}
    local = SimArmEnv(arms=2, episode_duration_s=1.5, **limits)
    with serve(tmp_path, {**robot, **limits}) as server, RemoteEnv(server.address, 1.5) as served:
        for name in ("observation_space", "action_space", "joint_names", "units", "control_hz"):
            assert getattr(served, name) == getattr(local, name)
        for seed, reach, ending in [
            (1, 1.0, (True, False)),
            (2, 0.5, (False, True)),
            (3, 1.0, (True, False)),
        ]:
            here, there = play(local, seed, reach), play(served, seed, reach)
            assert (len(there), there[-1][2:4], here[-1][2:4]) == (len(here), ending, ending)
            for ours, theirs in zip(here, there, strict=True):
                assert theirs[0]["position"] == pytest.approx(ours[0]["position"], abs=1e-3)
                assert theirs[1] == pytest.approx(ours[1], abs=1e-3)


def test_a_served_arm_that_plays_hardware_begins_at_start_as_the_local_one_does(tmp_path):
    start = [0.2, 0.5, 0.4, None]
    robot = {"driver": "sim-arm", "hardware": True, "max_speed": 3, "home": [0, 0, 0, None], "start": start}
    here = SimArmEnv(start=start).reset(seed=1)[0]
    with serve(tmp_path, robot, "--approve", "never") as server:
        assert server.token
        with RemoteEnv(server.address, token=server.token) as served:
            there = served.reset(seed=1)[0]
    assert here["position"] == pytest.approx([0.2, 0.5, 0.4, 0])
    assert there["position"] == pytest.approx(here["position"], abs=0.05)
    assert there["to_target"] == pytest.approx(here["to_target"], abs=0.03)


@pytest.mark.parametrize("start", [[0, 0], [0, 9, 0, 0], [0, np.nan, 0, 0], "high", 1])
def test_a_wrong_start_is_refused(start):
    with pytest.raises(UsageError, match="`start` must"):
        SimArmEnv(start=start)
