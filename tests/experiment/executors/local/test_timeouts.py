import math

from rollwright.experiment.executors.local.timeouts import ANSWER_S, PARK_S, Timeouts
from rollwright.experiment.file.spec import RunSpec
from tests.experiment.workspace import WALK


def test_a_robots_run_gets_the_time_to_park_even_on_a_second_ctrl_c():
    spec = RunSpec.model_validate(WALK)
    stopped = {"spec": spec, "started_at": 0, "cause": "interrupt", "asked_at": 0}
    assert Timeouts(**stopped, robot=False).must_kill(ANSWER_S)
    assert Timeouts(**stopped, robot=False, hurried=True).must_kill(0)
    assert not Timeouts(**stopped, robot=True, hurried=True).must_kill(PARK_S - 1)
    assert Timeouts(spec, 0, robot=True).overdue(math.inf) is None
