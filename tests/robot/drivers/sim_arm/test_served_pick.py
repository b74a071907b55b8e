from contextlib import closing

import numpy as np
import pytest
import yaml

from rollwright.results.folder import RunFolder
from rollwright.robot import RemoteEnv
from rollwright.robot.client.slot import RemoteSlot
from tests.robot.drivers.sim_arm.test_pick import pick_env, stages
from tests.robot.servers import ROOT, rollwright, serve

ROBOT = yaml.safe_load((ROOT / "examples/robot/pick-robot.yaml").read_text())


@pytest.mark.parametrize("realtime", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_operator_helps_a_stalled_policy_in_the_local_envs_scenes(tmp_path, realtime):
    local = pick_env(camera=True)
    robot = {**ROBOT, "realtime": realtime}
    with serve(tmp_path, robot) as server, RemoteEnv(server.address, 40) as served:
        assert served.observation_space == local.observation_space
        observation, _ = served.reset(seed=1)
        steps = [served.step(observation["position"].clip(0))]
        while not any(steps[-1][2:4]):
            steps.append(served.step(steps[-1][0]["position"].clip(min=served.action_space.low)))
        assert steps[-1][1:3] == (1, True)
        assert stages(steps[-1]) == ["grasped", "lifted", "placed"]
        by_hand = [step[4]["intervention"].any() for step in steps]
        assert not by_hand[0]
        assert 3 <= np.diff(by_hand).sum() <= 6

        assert served.reset(seed=2)[0]["objects"] == pytest.approx(
            local.reset(seed=2)[0]["objects"], abs=1e-3
        )


def test_the_operator_keeps_its_hands_off_in_a_trial_and_helps_again_after_it(tmp_path):
    def is_helped(scene):
        with closing(RemoteSlot(server.address, episode_duration_s=3)) as slot:
            slot.set_scene(scene)
            slot.reset(np.array([True]))
            helped = False
            while True:
                slot.send(np.zeros((1, 4), np.float32))
                step = slot.receive()
                helped |= step.infos[0]["intervention"].any()
                if step.truncated[0]:
                    return helped

    with serve(tmp_path, ROBOT | {"options": {"task": "pick", "camera": False}}) as server:
        assert [is_helped(scene) for scene in ("block-0", "")] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("control_hz", "realtime"), [(10, True), (30, True), (30, False)])
def test_the_operator_does_the_task_alone_under_the_servers_own_limits(tmp_path, control_hz, realtime):
    robot = {**ROBOT, "control_hz": control_hz, "realtime": realtime}
    del robot["max_tracking_error"]
    with serve(tmp_path, robot) as server:
        slot = RemoteSlot(server.address, episode_duration_s=40)
        slot.hand_over()
        for _ in range(1 if realtime else 3):
            slot.reset(np.array([True]))
            while True:
                slot.send(np.zeros((1, 4), np.float32))
                step = slot.receive()
                if step.terminated[0] or step.truncated[0]:
                    break
            assert step.terminated[0]
        slot.close()


@pytest.mark.slow
def test_the_example_plays_the_same_episodes_locally_and_on_the_server(tmp_path):
    short = ["runs.local.evaluate.episodes=3", "runs.served.evaluate.episodes=3"]
    with serve(tmp_path, ROBOT) as server:
        address = f"runs.served.env.remote={server.address}"
        rollwright(
            tmp_path, "run", ROOT / "examples/robot/pick.yaml", address, *short, "--out", tmp_path / "out"
        )
    runs = (RunFolder(tmp_path / "out/runs" / name / "seed-0") for name in ("local", "served"))
    local, served = ([(line["success"], line["length"]) for line in run.read_episodes()] for run in runs)
    assert [success for success, _ in served] == [True] * 3
    assert served == local
