import pytest

from rollwright.learn.checkpoints import TrainState
from rollwright.policies.saved import Checkpoint
from tests.tasks import run

ECHO = {"target": "tests.tasks:Echo", "num_envs": 2}
QUICK = {"steps": 400, "rollout_steps": 20, "batch_size": 20, "epochs": 1}


@pytest.mark.parametrize(("overlap", "end"), [(False, 80), (True, 120)])
def test_a_report_can_end_a_training_which_is_then_kept_and_evaluated(overlap, end, tmp_path):
    heard = []

    def on_stats(step, values):
        heard.append((step, values["Is Training"]))
        return step != 80

    spec = {"env": ECHO, "train": {**QUICK, "overlap": overlap}, "evaluate": {"episodes": 3}}
    tally, folder = run(tmp_path, spec, on_stats=on_stats)
    assert (tally.steps, tally.episodes) == (end, 3)
    assert TrainState.of(Checkpoint.read(folder.checkpoint)).learned == end
    assert heard == [*((step, 1) for step in range(40, end + 1, 40)), (end, 0)]
    assert run(tmp_path, spec, resume=True)[0].steps == end


def test_no_answer_ends_nothing(tmp_path):
    assert run(tmp_path, {"env": ECHO, "train": QUICK}, on_stats=lambda step, values: None)[0].steps == 400
