"""What a training counts about itself, through resumes."""

import itertools
import time

import pytest

from rollwright.errors import RollwrightError
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.learn.ppo.learner import PpoLearner
from rollwright.results.folder import RunFolder
from tests.learn.demonstrations import demonstrate
from tests.learn.sac.goals import HAND, POINT, Point, home, last, sac
from tests.tasks import run


def ppo(steps, **kwargs):
    env = {**POINT, "kwargs": {"hardware": True, **kwargs}}
    train = {"steps": steps, "rollout_steps": 24, "batch_size": 24, "epochs": 1}
    return {"env": env, "policy": {"allow_untrained": True}, "train": train}


def interrupt(folder, keys, monkeypatch, after_rollouts):
    update, calls = PpoLearner.update, itertools.count()

    def interrupted(*arguments):
        if next(calls) == after_rollouts:
            raise KeyboardInterrupt
        return update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PpoLearner, "update", interrupted)
        run(folder, keys)


def test_a_resume_goes_on_counting_episodes_without_reward_and_after_a_stop_counts_anew(
    tmp_path, monkeypatch
):
    interrupt(tmp_path, keys := ppo(5000, silent=True), monkeypatch, after_rollouts=3)
    for steps in (120, 240):
        with pytest.raises(RollwrightError, match="in 10 episodes every reward was 0"):
            run(tmp_path, keys, resume=True, tally=(tally := Tally()))
        assert tally.steps == steps


def test_a_training_that_has_had_a_reward_is_not_stopped_after_a_resume(tmp_path, monkeypatch):
    interrupt(tmp_path, ppo(192), monkeypatch, after_rollouts=1)
    assert run(tmp_path, ppo(192, silent=True), resume=True)[0].steps == 192


def test_the_efforts_figures_cover_the_episodes_before_a_resume(tmp_path, monkeypatch):
    keys = ppo(96)
    interrupt(tmp_path, {**keys, "env": {**keys["env"], "teleop": HAND}}, monkeypatch, after_rollouts=1)
    tally, folder = run(tmp_path, keys, resume=True)
    assert tally.metrics["human_share"] == pytest.approx(10 / 96) == last(folder, "Effort/Human Share")
    assert tally.metrics["unaided_success"] == 0
    assert tally.metrics["robot_minutes"] == pytest.approx(96 / Point.control_hz / 60)


def test_the_time_before_the_first_move_is_no_part_of_the_steps_per_second(tmp_path, monkeypatch):
    clock, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(skipped))
    monkeypatch.setattr(PpoLearner, "pretrain", lambda *_: skipped.append(1e6))
    tally, folder = run(tmp_path, ppo(48))
    assert tally.train_duration_s > 1e6
    assert min(tally.metrics["steps_per_second"], last(folder, "Rollout/Steps Per Second")) > 48 / 1e3


@pytest.mark.parametrize("own_process", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_pretraining_tells_its_progress_before_anything_moves(tmp_path, own_process):
    data = [{"path": demonstrate(tmp_path / "data", Point(), home, episodes=2)}]
    keys = sac(data=data, steps=1, pretrain_updates=120, batch_size=4, own_process=own_process)
    config, tally, told = RunConfig(experiment="e", name="a", seed=0, spec=keys, source_dir="."), Tally(), []
    perform(
        config,
        RunFolder(tmp_path / "run"),
        tally,
        lambda progress: told.append((progress, tally.moved)),
        False,
    )
    counts = [(one.done, one.total, moved) for one, moved in told if one.phase == "pretraining"]
    assert counts == [(0, 120, False), (100, 120, False), (120, 120, False)]
