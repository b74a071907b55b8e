import subprocess
import sys

import pytest

import rollwright


@pytest.mark.parametrize("answer", [False, None])
def test_the_results_say_when_on_stats_ended_a_training(tmp_path, answer):
    ppo = {"env": {"id": "CartPole-v1"}, "train": {"steps": 64, "rollout_steps": 16, "epochs": 1}}
    ran = rollwright.run(
        {"runs": {"ppo": ppo}},
        out=tmp_path / "out",
        in_process=True,
        report=False,
        on_stats=lambda *_: answer,
    )
    note = "ppo:seed-0: note: on_stats returned False, which ended its training at step 16"
    for results in (ran, rollwright.load_results(ran.folder)):
        assert results.passed
        assert (note in results.warnings) == (note in repr(results)) == (answer is False)
        assert repr(results).count(note) <= 1
    command = [sys.executable, "-m", "rollwright", "collect", ran.folder]
    assert (note in subprocess.check_output(command, text=True)) == (answer is False)
