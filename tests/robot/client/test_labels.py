from rollwright.robot.client.labels import read_label
from rollwright.robot.protocol.v1 import pb
from rollwright.rollout.labels import corrected


def test_a_failure_key_that_comes_just_after_a_drivers_success_takes_its_full_credit_away():
    line = {"success": True, "score": 1.0, "stage": "placed"}
    label = read_label(pb.Label(success=False), pb.Description(rubric=["grasped", "placed"]))
    assert corrected(line, label) == {"success": False, "score": None, "stage": None, "corrections": [line]}
