"""Going on from a finished run."""

import json
import shutil
from pathlib import Path

import pytest

from rollwright.compare.folders import read_folder
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.listener import Listener
from rollwright.experiment.output import folder as output_folder
from rollwright.experiment.runner import Options, run_experiment
from rollwright.gate.looks import Look, read_looks
from rollwright.results import locks
from rollwright.results.folder import RunFolder
from tests.experiment.run.shaped import PPO, SHAPED, Shaped
from tests.experiment.run.test_periodic import CONTRARY, SAC, curve, fresh_envs  # noqa: F401
from tests.learn.demonstrations import demonstrate
from tests.tasks import by_index

RANDOM = {"policy": {"type": "random"}}
SURE = {"lower_thresholds": {"success_rate": {"value": 0.8, "confidence": 0.95}}}


class Here(Listener):
    def __init__(self, path):
        self.path, self.out, self.said = path, path / "out", []

    def write(self, runs, **keys):
        keys = {"shared": {"env": SHAPED, "evaluate": {"episodes": 3}}, "runs": runs, **keys}
        (self.path / "experiment.yaml").write_text(json.dumps(keys))
        return self

    def run(self, *overrides, resume=True, **flags):
        plan = read_experiment_file(self.path / "experiment.yaml", overrides)
        return run_experiment(
            plan, Options(self.out, resume, in_process=True, report=False, **flags), self, Stop()
        )

    def on_message(self, text):
        self.said.append(text)

    def folder(self, name="a", seed=0):
        return RunFolder.of(self.out, name, seed)

    def refuses(self, fault, *overrides, **flags):
        before = self._files()
        with pytest.raises(UsageError, match=fault):
            self.run(*overrides, **flags)
        assert self._files() == before

    def _files(self):
        return {file: file.read_bytes() for file in self.out.rglob("[!.]*") if file.is_file()}


@pytest.fixture
def here(tmp_path):
    return Here(tmp_path)


@pytest.mark.parametrize(
    "algorithm", ["ppo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("sac", "imitation"))]
)
def test_more_steps_give_one_curve_and_a_new_evaluation(algorithm, here):
    train, key = (PPO | {"anneal": True} if algorithm == "ppo" else SAC) | {"steps": 80}, "steps"
    if algorithm == "imitation":
        demonstrate(here.path / "data", Shaped(), lambda observation: observation, episodes=3)
        train, key = {"algorithm": "imitation", "data": [{"path": "data"}], "updates": 80}, "updates"
    here.write({"a": {"train": train, "evaluate": {"every": 40}}}).run()
    folder, tag = here.folder(), "Losses/Imitation" if key == "updates" else "Steps/Executed"
    before, first = by_index(folder), curve(folder, tag)
    assert not here.run(f"runs.a.train.{key}=160").failures
    assert (folder.read_result()["steps"], list(curve(folder))) == (160, [40, 80, 120, 160])
    assert first.items() < curve(folder, tag).items()
    earlier = RunFolder(folder.path / "earlier/step-80")
    assert by_index(earlier) == before != by_index(folder)
    assert (earlier.read_result()["steps"], earlier.read_result()["status"], len(by_index(folder))) == (
        80,
        "completed",
        3,
    )
    said = {
        "ppo": "learning rate goes from 0 to 0.005, and ends at 0; the clip range goes from 0 to 0.1",
        "sac": "nothing is annealed",
        "imitation": "learning rate goes from 0 to 0.001,",
    }
    assert said[algorithm] in "".join(here.said)
    here.refuses("was 160, is now 80")


def test_the_best_checkpoints_final_evaluation_does_not_stay_in_the_middle_of_the_curve(
    here, tmp_path_factory
):
    runs = {"a": {"train": PPO, "evaluate": CONTRARY}}
    here.write(runs).run()
    final = here.folder().read_result()["metrics"]["reward"]
    here.run("runs.a.train.steps=240")
    (whole := Here(tmp_path_factory.mktemp("whole"))).write(runs).run("runs.a.train.steps=240")
    assert curve(here.folder())[200] == curve(whole.folder())[200] < final
    assert list(curve(here.folder(), "Steps/Executed")) == list(range(20, 241, 20))


def test_a_training_that_was_ended_early_is_kept_under_the_step_that_it_reached(here):
    here.watches_stats, here.on_stats = True, lambda report: report.step != 60
    here.write({"a": {"train": PPO}}).run()
    assert not here.run("runs.a.train.steps=220").failures
    assert RunFolder(here.folder().path / "earlier/step-60").read_result()["steps"] == 60


def test_more_episodes_seeds_and_runs_keep_what_is_stored_and_end_as_if_planned_so(here, tmp_path_factory):
    runs = {"a": {"train": PPO, "evaluate": {"episodes": 7}, "seeds": [0, 1]}, "b": RANDOM}
    here.write({"a": {"train": PPO}}).run()
    Shaped.made.clear()
    here.write(runs).run(only=["a:0"])
    assert [env.total for env in Shaped.made] == [16]
    assert not here.run().failures
    (whole := Here(tmp_path_factory.mktemp("whole"))).write(runs).run()
    for run in (("a", 0), ("a", 1), ("b", 0)):
        assert by_index(here.folder(*run)) == by_index(whole.folder(*run))
        assert curve(here.folder(*run)) == curve(whole.folder(*run))
    assert curve(here.folder(), "Rollout/Reward") == curve(whole.folder(), "Rollout/Reward")
    assert json.loads((here.out / "experiment.yaml").read_text())["runs"] == runs
    assert list(json.loads((here.out / "earlier/experiment-1.yaml").read_text())["runs"]) == ["a"]


def test_a_changed_gate_judges_again_and_plays_nothing(here):
    assert here.write({"a": RANDOM}).run("runs.a.gate.lower_thresholds.reward=99").failures
    assert not here.run("runs.a.gate.lower_thresholds.reward=-99").failures
    assert len(Shaped.made) == 1
    assert json.loads((here.out / "kpi.json").read_text())["a:seed-0"]["success"] is True


def test_episodes_are_added_until_a_bound_is_shown_at_the_risk_that_is_left(here):
    here.write({"a": {**RANDOM, "success": {"min_reward": -99}, "gate": SURE, "evaluate": {"episodes": 13}}})
    assert here.run().failures
    assert here.run("runs.a.evaluate.episodes=14").failures  # which would have been enough from the start
    assert not here.run("runs.a.evaluate.episodes=99", "runs.a.gate.stop_early=true").failures
    assert read_looks(here.folder()) == [Look(13, False), Look(14, False)]
    assert 14 < here.folder().read_result()["episodes"] < 30
    speed = here.folder().read_result()["metrics"]["steps_per_second"]
    assert not here.run(
        "runs.a.evaluate.episodes=99",
        "runs.a.gate.stop_early=true",
        "runs.a.gate.upper_thresholds.duration=999",
    ).failures
    assert 0 < here.folder().read_result()["metrics"]["steps_per_second"] <= speed  # though it played nothing
    assert not here.run("runs.a.evaluate.episodes=99").failures  # without stop_early, it is not over
    assert here.folder().read_result()["episodes"] == 99


def test_a_change_that_would_falsify_stored_work_is_refused_and_changes_nothing(here):
    runs = {
        "a": {"train": PPO, "seeds": [1]},
        "user": {"policy": {"type": "checkpoint", "run": "a"}},
        "demos": {**RANDOM, "record": {}},
        "pupil": {
            "train": {"algorithm": "imitation", "data": [{"run": "demos"}], "updates": 2},
            "record": {},
        },
    }
    here.write(runs).run()
    here.refuses("user:seed-0 was made with the checkpoint of a:seed-1, which", "runs.a.train.steps=400")
    here.refuses("user:seed-0 was made with its earlier checkpoint", "runs.a.seeds=[1, 0]")
    here.refuses("checkpoint of a:seed-1, not of a:seed-2", "runs.a.seeds=[2, 1]", only=["demos"])
    here.refuses("the recording of demos:seed-0, which would grow", "runs.demos.evaluate.episodes=4")
    here.refuses("dataset of pupil:seed-0 holds the evaluation", "runs.pupil.train.updates=4")
    here.refuses("gamma: was 0.99", "runs.a.train.gamma=0.9", "runs.a.evaluate.episodes=4")
    here.refuses("seeds: was", "runs.a.seeds=[2]")
    here.refuses("episodes: was 3, is now 2", "runs.a.evaluate.episodes=2")
    here.refuses("add --resume", "runs.a.evaluate.episodes=4", only=["a"], resume=False)
    with locks.claim(here.folder("a", 1).path):
        here.refuses("another command is running a:seed-1", "runs.a.evaluate.episodes=4", only=["user"])
    shutil.rmtree(here.folder("user").path)
    assert not here.run("runs.a.train.steps=400").failures
    assert not here.run(
        "runs.a.train.steps=400", "runs.a.evaluate.episodes=4", "runs.pupil.evaluate.episodes=4"
    ).failures
    assert [line["dataset_episode"] for line in by_index(here.folder("pupil"))] == [0, 1, 2, 3]


def test_a_run_that_names_a_checkpoint_by_its_path_depends_on_it_too(here):
    here.write(
        {"a": {"train": PPO}, "b": {"policy": {"type": "checkpoint", "path": "out/runs/a/seed-0"}}}
    ).run()
    here.refuses("b:seed-0 was made with the checkpoint of a:seed-0", "runs.a.train.steps=400")
    before = here.folder().read_result()["metrics"]["steps_per_second"]
    for episodes in (4, 5):  # which leave its checkpoint as it is
        assert not here.run(f"runs.a.evaluate.episodes={episodes}").failures
    assert here.folder().read_result()["metrics"]["steps_per_second"] == before


def test_a_new_evaluation_may_not_choose_another_checkpoint_than_a_stored_run_has_played(here):
    user = {"policy": {"type": "checkpoint", "run": "a"}, "evaluate": {"episodes": 2}}
    here.write({"a": {"train": PPO}, "b": user}, shared={"env": SHAPED}).run()
    here.refuses("b:seed-0 was made with the checkpoint of a:seed-0", "runs.a.evaluate.checkpoint=best")
    assert not here.run("runs.a.evaluate.episodes=2").failures


def test_seeds_that_are_added_do_not_undo_a_failure_of_students_bound(here):
    gate = {"lower_thresholds": {"reward:mean_over_seeds": {"value": 3, "confidence": 0.95}}}
    assert here.write({"a": {**RANDOM, "evaluate": {"episodes": 10}, "gate": gate}}).run().failures
    (reason,) = here.run("runs.a.seeds=[0, 1]").failures["a:mean-over-seeds"]
    assert "seeds were added after 10 episodes" in reason


def test_compare_takes_only_added_episodes_for_an_evaluation_whose_length_was_chosen(here):
    def chosen(*overrides):
        here.run(*overrides)
        return [seed.stopped_early for seed in read_folder(here.out).runs["a"].seeds]

    here.write({"a": RANDOM}).run()
    assert chosen("runs.a.seeds=[0, 1]") == [False, False]
    assert chosen("runs.a.seeds=[0, 1]", "runs.a.evaluate.episodes=4") == [True, True]


def test_a_trial_takes_more_blocks_but_no_more_steps_or_seeds(here):
    success = {"success": {"min_reward": 0}}
    here.write({"a": {"train": PPO, **success}, "b": RANDOM | success}, trials={"runs": ["a", "b"]}).run()
    here.refuses("has played in its trial", "runs.a.train.steps=400")
    here.refuses("share its risk", "shared.seeds=[0, 1]")
    assert not here.run("shared.evaluate.episodes=5").failures
    for name in "ab":
        assert [line["block"] for line in by_index(here.folder(name))] == [0, 1, 2, 3, 4]
        assert list(curve(here.folder(name)).values()) == [
            pytest.approx(here.folder(name).read_result()["metrics"]["reward"])
        ]


def test_a_kill_before_the_plan_is_recorded_leaves_no_pass_and_the_same_command_goes_on(here, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    here.write({"a": {"train": PPO}}).run()
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(output_folder, "record_plan", kill)
        here.run("runs.a.train.steps=400")
    assert not (here.out / "kpi.json").exists()
    assert not here.run("runs.a.train.steps=400").failures
    assert RunFolder(here.folder().path / "earlier/step-200").read_result()["status"] == "completed"


@pytest.mark.slow
def test_what_the_first_release_stored_goes_on(tmp_path):
    here = Here(shutil.copytree(Path(__file__).parents[2] / "release/stored/0.1.0", tmp_path / "stored"))
    here.out = here.path / "output"
    here.refuses("replay:seed-1 was made with the checkpoint of ppo:seed-1", "runs.ppo.train.steps=2304")
    kept = by_index(here.folder("replay", 1))
    assert not here.run("shared.evaluate.episodes=10").failures
    assert by_index(here.folder("replay", 1))[:8] == kept
    shutil.rmtree(here.folder("replay", 1).path)
    assert not here.run("shared.evaluate.episodes=10", "runs.ppo.train.steps=2304").failures
    for seed in (1, 2):
        steps = read_scalars(here.folder("ppo", seed).path)["Steps/Executed"].steps
        assert steps.tolist() == list(range(128, 2305, 128))
