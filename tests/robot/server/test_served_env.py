import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from rollwright.robot import RobotError
from rollwright.robot.protocol.v1 import pb
from tests.robot.server.served_envs import Odd


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "Blackjack-v1"])
def test_a_served_env_gives_the_local_trajectory_bit_for_bit(rig, name):
    remote, local = rig.serve((), env={"id": name}).env(), gymnasium.make(name)
    assert (remote.observation_space, remote.action_space) == (local.observation_space, local.action_space)
    local.action_space.seed(0)
    assert np.array_equal(remote.reset(seed=2**70)[0], local.reset(seed=2**70)[0])
    ends = 0
    for _ in range(210):
        action = local.action_space.sample()
        action = (
            action.astype(np.float64) * 1.7 if name == "Pendulum-v1" else action
        )  # nothing casts or clamps it
        theirs, ours = remote.step(action), local.step(action)
        assert np.asarray(theirs[0]).tobytes() == np.asarray(ours[0]).tobytes() and theirs[1:4] == ours[1:4]
        if ours[2] or ours[3]:
            ends += 1
            assert np.array_equal(remote.reset()[0], local.reset()[0])
    assert ends


def test_a_chunk_sums_its_rewards_and_stops_where_the_episode_ends(rig):
    env = rig.serve((), env={"id": "CartPole-v1"}).env()
    env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step_chunk([1] * 50)
    assert (reward, terminated, truncated, info["executed"].tolist()) == (8, True, False, [1] * 8)
    with pytest.raises(RobotError, match="call reset"):
        env.step(0)


def test_every_kind_of_space_and_info_and_a_large_camera_cross_unchanged(rig):
    remote, local = rig.serve((), env={"target": "tests.robot.server.served_envs:Odd"}).env(), Odd()
    assert list(remote.observation_space) == list(local.observation_space)
    assert all(
        remote.observation_space[key] == local.observation_space[key] for key in ("z", "parts", "scalar")
    )
    arguments = {"seed": 3, "options": {"goal": np.float32([1, 2])}}
    assert data_equivalence(remote.reset(**arguments), local.reset(**arguments), exact=True)
    action = {"gear": 1, "push": np.array([0.1, 5.0])}
    theirs, ours = remote.step(action), local.step(action)
    assert np.isnan(theirs[4].pop("nan")) and ours[4].pop("nan") and theirs[4].pop("executed")["gear"] == [1]
    assert data_equivalence(theirs, ours, exact=True)
    camera, expected = theirs[0]["camera"], ours[0]["camera"].copy()
    camera[0] = expected[0] = 7  # the receiver's own array, which outlives its reply

    remote.request_frames("camera", 2)
    frames = remote.step_chunk({"gear": [0] * 3, "push": np.zeros((3, 2))})[4]["frames"]["camera"]
    assert [frame[0, 0, 0] for frame in frames] == [3, 4]
    for wrong, cause in [(7, "not in Discrete"), (0.5, "not in Discrete"), (2, "ValueError: no third gear")]:
        with pytest.raises(RobotError, match=cause):
            remote.step({**action, "gear": wrong})
    remote.reset()
    assert np.array_equal(camera, expected)
    with pytest.warns(UserWarning, match="'scalar' is outside the bounds"):
        remote.step({"gear": 0, "push": [10, 0]})


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "robot",
    [
        {"env": {"id": "Pendulum-v1"}},
        pytest.param({"realtime": True}, marks=pytest.mark.slow),
        pytest.param({"realtime": False}, marks=pytest.mark.slow),
    ],
)
def test_gymnasiums_checker_passes_on_a_simulator(rig, robot):
    arm = {"driver": "sim-arm", "options": {}, "max_speed": 2, "park_speed": 1, "home": [0, 0, 0, None]}
    check_env(rig.serve((), **(robot if "env" in robot else {**arm, **robot})).env(), skip_render_check=True)


def test_an_env_stays_on_one_thread_whichever_client_has_it_and_can_be_stopped(rig):
    first = rig.serve((), env={"target": "tests.robot.server.served_envs:ThreadBound"}).env()
    assert (first.reset()[0], first.step(0)[0]) == (1, 1)
    with pytest.raises(RobotError, match="busy"):
        rig.env()
    first.close()
    session, _ = rig.session()
    session.control.call("Leave", pb.Holder(lease=session.lease))  # its stream stays open
    second = rig.env()
    assert (second.reset()[0], second.step(0)[0]) == (1, 1)
    second.stop()
    assert second.step(0)[4]["end_reason"] == "stopped"
