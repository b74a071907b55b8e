"""Our own exports hold their connectors' memory, which a take-over must reach."""

import numpy as np
import pytest

from rollwright.connectors import EnvSpaces
from rollwright.policies.saved import Checkpoint
from tests.policies.export.test_export import JOINTS, SMOOTH, exported
from tests.policies.playing import context


@pytest.mark.parametrize(
    "connectors", [{"action": [SMOOTH]}, {"observation": [{"type": "previous", "reward": False}]}]
)
def test_an_export_acts_as_its_checkpoint_does_after_a_take_over(tmp_path, connectors):
    policy, _ = exported(tmp_path, EnvSpaces(JOINTS, JOINTS, None), **connectors)
    agent = Checkpoint.read(tmp_path / "last.safetensors").agent(None)
    first = context(2, starts=[0, 1], observation=np.float32([[1, 0, 6]] * 2))
    policy.act(first.observation, first)
    ran = agent.act(first)[1].copy()
    ran[1] = [-2, 1, 9]
    second = context(2, observation=np.float32([[-1, 1, 8]] * 2), last_action=ran)
    second.taken_over = np.array([False, True])
    expected = agent.act(second)[1]
    assert not np.allclose(*expected, atol=0.01)
    np.testing.assert_allclose(policy.act(second.observation, second), expected, atol=1e-4)
