"""`smooth` keeps the path that runs smooth, wherever one chunk takes over from another."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.connectors import Context, EnvSpaces
from rollwright.connectors.smooth import Smooth
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.policies.agent import Agent, Pipelines
from rollwright.rollout.loop import RolloutLoop
from tests.robot.servers import wait_until

CHUNK, ALPHA = 8, 0.4


def smoother():
    space, smooth = spaces.Box(-9, 9, (CHUNK, 1)), Smooth(ALPHA)
    smooth.connect(space, EnvSpaces(space, space, CHUNK))

    def rows(target, rows_left=0):
        context = Context(None, [None], [None], rows_left=rows_left)
        return smooth(np.full((1, CHUNK, 1), target, np.float32), context)[0, :, 0]

    return rows


@pytest.mark.parametrize("left", [0, 1, 4, CHUNK - 1])
def test_whichever_row_runs_first_is_one_step_of_the_average_from_the_row_before(left):
    rows = smoother()
    rows(0)
    old, new = rows(1), rows(-3, rows_left=left)
    for dropped in range(left + 1):
        last = old[CHUNK - left + dropped - 1]
        steps = np.diff([last, *new[dropped:]])
        assert steps[0] == pytest.approx(ALPHA * (-3 - last))
        assert np.abs(steps).argmax() == 0


def test_a_stale_chunk_leaves_no_trace():
    rows = smoother()
    rows(0)
    rows(9)
    assert rows(1, rows_left=CHUNK)[0] == pytest.approx(ALPHA)


@pytest.mark.parametrize("prefetch", [False, True])
def test_the_arm_steps_no_further_with_prefetch_than_without(rig, prefetch):
    slot, goals = rig.serve().slot(chunk=CHUNK, prefetch=prefetch), iter([0, 0.08] * 4)

    def act(inputs, context):
        """Thinks until the rows that were left have run."""
        wait_until(lambda: len(rig.arm.events("command")) >= homing + loop.ticks + context.rows_left)
        return np.tile(np.float32([next(goals), 0, 0]), (1, CHUNK, 1))

    connectors = ConnectorsSpec(observation=[], action=[{"type": "smooth", "alpha": ALPHA}])
    pipelines = Pipelines(EnvSpaces(slot.observation_space, slot.action_space, CHUNK), connectors)
    loop = RolloutLoop(slot, Agent(pipelines, SimpleNamespace(act=act)), training=False)
    loop.start(np.array([True]))
    homing = len(rig.arm.events("command"))
    path = np.concatenate([loop.step().infos[0]["executed"][:, 0] for _ in range(8)])
    assert np.abs(np.diff(path)).max() == pytest.approx(ALPHA * 0.08, rel=1e-5)
