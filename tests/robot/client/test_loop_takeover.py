"""The rollout loop after a hand has driven a served arm."""

from types import SimpleNamespace

import numpy as np
import pytest

from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.policies.agent import Agent, Pipelines
from rollwright.rollout.loop import RolloutLoop
from tests.robot.logged_hand import teleop
from tests.robot.rig import SIMULATOR


@pytest.mark.parametrize(("chunk", "last"), [(None, 3), (4, 3), (4, 5)])
def test_the_policy_is_told_of_the_take_over_until_a_row_of_its_own_has_run(rig, chunk, last):
    hand = teleop(rig.folder, "Script", first=2, last=last)
    slot = rig.serve(driver=SIMULATOR, realtime=False, teleop=hand).slot(chunk=chunk)
    told = []

    def act(inputs, context):
        told.append((context.taken_over is not None, context.last_action))
        return rig.rows(chunk or 1)[None if chunk else ...].astype(np.float32)

    pipelines = Pipelines(EnvSpaces(slot.observation_space, slot.action_space, chunk), ConnectorsSpec())
    loop = RolloutLoop(slot, Agent(pipelines, SimpleNamespace(act=act)), training=False)
    loop.start(np.array([True]))
    hands_row = None
    while loop.ticks < 12:
        step = loop.step()
        taken_over, last_action = told[-1]
        assert taken_over == (hands_row is not None)
        if taken_over:
            np.testing.assert_array_equal(last_action.reshape(-1, 3)[-1], hands_row)
        if step.ticks[0]:
            hands_row = None if step.intervened is None else step.infos[0]["executed"][-1]
    assert loop.human_ticks == last - 1
