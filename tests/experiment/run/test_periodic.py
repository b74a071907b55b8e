"""`evaluate.every`, `evaluate.env` and `evaluate.checkpoint`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from rollwright import load_policy, timing
from rollwright.config.document import ConfigError
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.listener import Listener
from rollwright.experiment.run.checks import check_run
from rollwright.experiment.runner import Options, run_experiment
from rollwright.learn import trainer
from rollwright.policies.saved import BEST, LAST, Checkpoint
from rollwright.results.folder import RunFolder
from tests.experiment.run.shaped import PPO, SHAPED, Shaped
from tests.experiment.run.test_robot_runs import lab  # noqa: F401
from tests.learn.demonstrations import demonstrate
from tests.spaces import assert_trees_equal
from tests.tasks import by_index, run

EVERY = {"episodes": 3, "every": 40}
CONTRARY = {**EVERY, "env": {"kwargs": {"sign": -1}}, "checkpoint": "best"}  # it gets worse as it learns
SAC = {"algorithm": "sac", "steps": 120, "rollout_steps": 20, "batch_size": 8, "updates_per_step": 0.1}
ROBOT = {**SHAPED, "kwargs": {"hardware": True}}
DARING = {"type": "mlp", "allow_untrained": True}


@pytest.fixture(autouse=True)
def fresh_envs(monkeypatch):
    monkeypatch.setattr(Shaped, "made", [])
    monkeypatch.setattr(Shaped, "on_step", None)


def curve(folder, tag="Evaluation/Reward"):
    series = read_scalars(folder.path)[tag]
    assert (np.diff(series.steps) > 0).all()
    return dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def plan_of(tmp_path, **keys):
    (tmp_path / "a.yaml").write_text(json.dumps(keys, indent=1))
    return read_experiment_file(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    "algorithm", ["ppo", "overlap", pytest.param("sac", marks=pytest.mark.slow), "imitation"]
)
def test_evaluations_add_points_and_leave_the_training_as_it_was(algorithm, tmp_path):
    train = {
        "ppo": PPO | {"normalize_observations": True},
        "overlap": PPO | {"overlap": True},
        "sac": SAC,
    }.get(algorithm)
    if train is None:
        demonstrate(tmp_path / "data", Shaped(), lambda observation: observation, episodes=3)
        train = {"algorithm": "imitation", "data": [{"path": str(tmp_path / "data")}], "updates": 80}
    spec = {"env": {**SHAPED, "kwargs": {"noisy": True}}, "train": train}
    _, plain = run(tmp_path / "plain", {**spec, "evaluate": {"episodes": 3}})
    steps = timing.snapshot()["step"].count
    tally, watched = run(tmp_path / "watched", {**spec, "evaluate": EVERY})
    assert_trees_equal(*(Checkpoint.read(folder.checkpoint).state for folder in (plain, watched)))
    assert by_index(plain) == by_index(watched)
    assert list(points := curve(watched)) == list(range(40, tally.steps + 1, 40))
    assert points[tally.steps] == pytest.approx(tally.metrics["reward"])
    timers = timing.snapshot()
    assert (timers["step"].count, timers["evaluate/step"].count) == (steps, 12 * len(points))
    assert Checkpoint.read(watched.checkpoint / BEST).progress["steps"] in points


def test_the_best_is_chosen_on_episodes_that_the_final_evaluation_does_not_play(tmp_path):
    reports = {}
    spec = {"env": {**SHAPED, "kwargs": {"bonus": 100}}, "train": PPO, "evaluate": CONTRARY}
    spec["evaluate"] = {**CONTRARY, "env": {"kwargs": {"sign": -1, "bonus": 0}}}
    tally, folder = run(tmp_path, spec, on_stats=reports.setdefault)
    step, score = max(curve(folder).items(), key=lambda point: point[1])
    best = Checkpoint.read(folder.checkpoint / BEST)
    assert best.progress == {"steps": step, "reward": pytest.approx(score)}
    assert tally.metrics["best_step"] == step < 200
    assert reports[40]["Rollout/Reward"] > 390 > 4 > abs(reports[40]["Evaluation/Reward"])
    _, training, choosing, final = Shaped.made
    assert choosing.seeds == choosing.seeds[:3] * 5
    assert set(final.seeds) == {line["seed"] for line in by_index(folder)}
    assert len({training.seeds[0], *choosing.seeds, *final.seeds}) == 7
    assert all(env.closed for env in Shaped.made)
    policy = {"type": "checkpoint", "path": str(folder.path)}
    again, _ = run(tmp_path / "again", {"env": SHAPED, "policy": policy, "evaluate": CONTRARY})
    last, _ = run(
        tmp_path / "last", {"env": SHAPED, "policy": policy, "evaluate": CONTRARY | {"checkpoint": "last"}}
    )
    assert again.metrics["reward"] == tally.metrics["reward"] > last.metrics["reward"]


def test_choosing_by_a_success_that_nothing_gives_ends_the_run_at_its_first_evaluation(tmp_path):
    spec = {"env": SHAPED, "train": PPO, "evaluate": {**CONTRARY, "best_by": "success_rate"}}
    with pytest.raises(UsageError, match="whether it was a success") as raised:
        run(tmp_path / "a", spec)
    assert raised.value.keys == ("evaluate", "best_by")
    assert max(curve(RunFolder(tmp_path / "a"), "Steps/Executed")) == 40
    assert run(tmp_path / "b", {**spec, "success": {"min_reward": -9}})[0].metrics["best_step"] == 200


def test_the_curve_ends_on_the_last_policy_though_an_earlier_one_is_judged(tmp_path):
    spec = {"env": SHAPED, "train": PPO, "evaluate": CONTRARY}
    tally, folder = run(tmp_path / "a", spec)
    _, longer = run(tmp_path / "b", spec | {"train": PPO | {"steps": 240}})
    assert tally.metrics["best_step"] < 200
    assert curve(folder)[200] == curve(longer)[200] < tally.metrics["reward"]
    run(folder.path, spec | {"train": PPO | {"steps": 240}}, resume=True)
    assert list(curve(folder)) == list(curve(longer))


@pytest.mark.parametrize(("choice", "gated", "other"), [("best", BEST, LAST), ("last", LAST, BEST)])
def test_a_folder_stands_for_the_checkpoint_that_its_run_evaluated(choice, gated, other, tmp_path):
    evaluate = CONTRARY | {"checkpoint": choice}
    tally, folder = run(tmp_path / "a", {"env": SHAPED, "train": PPO, "evaluate": evaluate})

    def action(path):
        return load_policy(path)(np.ones(1, np.float32)).item()

    assert action(folder.path) == action(folder.checkpoint) == action(folder.checkpoint / gated)
    assert action(folder.path) != action(folder.checkpoint / other)
    user = {"policy": {"type": "checkpoint", "path": str(folder.path)}, "evaluate": {"episodes": 3}}
    played, _ = run(tmp_path / "b", {"env": SHAPED | CONTRARY["env"], **user})
    assert played.metrics["reward"] == tally.metrics["reward"]
    (folder.checkpoint / gated).unlink()
    with pytest.raises(UsageError, match="no checkpoint"):
        load_policy(folder.path)


def test_a_training_that_was_ended_at_an_evaluation_keeps_that_point_when_it_goes_on(tmp_path):
    spec = {"env": SHAPED, "train": PPO, "evaluate": CONTRARY}
    _, folder = run(tmp_path / "a", spec, on_stats=lambda step, values: step < 120)
    folder.episodes.unlink()
    run(folder.path, spec | {"train": PPO | {"steps": 240}}, resume=True)
    assert curve(folder)[120] == curve(run(tmp_path / "b", spec)[1])[120]


def test_an_interrupted_evaluation_is_played_again_and_the_best_outlasts_the_resume(tmp_path):
    def interrupt(env):
        if env.sign < 0 and env.total == 30:  # in the third
            raise KeyboardInterrupt

    spec, Shaped.on_step = {"env": SHAPED, "train": PPO, "evaluate": CONTRARY}, interrupt
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, spec)
    before, Shaped.on_step = curve(RunFolder(tmp_path)), None
    assert list(before) == [40, 80]
    for _ in range(2):  # the second time nothing is left to do
        tally, folder = run(tmp_path, spec, resume=True)
        assert list(curve(folder)) == [40, 80, 120, 160, 200]
        assert list(curve(folder, "Steps/Executed")) == list(range(20, 201, 20))
        assert tally.metrics["best_step"] == max(before, key=before.get)


def test_evaluations_take_none_of_the_trainings_time(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    Shaped.on_step = lambda env: setattr(clock, "now", clock.now + 0.5)
    tally, folder = run(tmp_path, {"env": SHAPED, "train": PPO, "evaluate": EVERY})
    assert (tally.train_duration_s, tally.metrics["steps_per_second"]) == (100, 2)
    assert set(curve(folder, "Rollout/Steps Per Second").values()) == {2}


@pytest.mark.parametrize("env", [SHAPED, ROBOT])
def test_no_hand_helps_in_an_evaluation_and_it_is_back_afterwards(env, tmp_path):
    class Hand:
        def read(self, observation, proposed):
            return np.ones(1, np.float32)

    Shaped.Hand = Hand
    env = {**env, "teleop": {"target": f"{SHAPED['target']}.Hand"}}
    spec = {"env": env, "policy": DARING, "train": PPO, "evaluate": EVERY | {"allow_robot": True}}
    tally, folder = run(tmp_path, spec)
    assert tally.metrics["human_steps"] == 200
    assert max(curve(folder).values()) < 1


def test_a_robot_is_borrowed_between_two_episodes_and_only_if_asked(tmp_path):
    spec = {"env": ROBOT, "policy": DARING, "train": PPO | {"rollout_steps": 22}, "evaluate": EVERY}
    with pytest.raises(UsageError, match="allow_robot"):
        run(tmp_path / "a", spec)
    with pytest.raises(UsageError, match="allow_robot"):
        check_run(RunConfig(experiment="a", name="a", seed=0, spec=spec, source_dir="."))
    assert not any(env.seeds for env in Shaped.made)
    Shaped.made.clear()
    tally, folder = run(tmp_path / "b", {**spec, "evaluate": EVERY | {"allow_robot": True}})
    (robot,) = Shaped.made
    assert list(curve(folder)) == [44, 88, 132, 176, 200]
    assert (tally.steps, robot.total, robot.cut) == (200, 200 + 6 * 12, 0)
    assert len({seed for seed in robot.seeds if seed and seed >= 2**30}) == 5  # no scene comes again
    late = {**spec, "train": PPO | {"rollout_steps": 21}, "evaluate": EVERY | {"allow_robot": True}}
    assert list(curve(run(tmp_path / "c", late)[1])) == [42, 84, 126, 168, 200]
    assert Shaped.made[-1].cut == 0


def test_a_simulators_policy_is_evaluated_on_a_robot_that_is_held_only_meanwhile(tmp_path):
    spec = {"env": SHAPED, "train": PPO, "evaluate": {"episodes": 3, "env": ROBOT}}
    with pytest.raises(UsageError, match="allow_robot"):
        run(tmp_path / "a", {**spec, "evaluate": spec["evaluate"] | {"every": 100}})
    tally, _ = run(
        tmp_path / "b", {**spec, "evaluate": spec["evaluate"] | {"every": 100, "allow_robot": True}}
    )
    assert [env.total for env in Shaped.made if env.hardware] == [0, 0, 12, 12, 12]
    assert tally.on_hardware


class Arm(Shaped):
    def __init__(self):
        super().__init__()
        self.hardware = True


@pytest.mark.parametrize("keys", [{"train": PPO}, {"policy": {"type": "random", "allow_untrained": True}}])
def test_a_robot_does_not_inherit_a_simulators_number_of_envs(keys, tmp_path):
    spec, arm = {"env": SHAPED | {"num_envs": 2}, **keys}, {"target": f"{__name__}:Arm"}
    with pytest.raises(UsageError, match="num_envs: 2 from `env`"):
        run(tmp_path / "a", spec | {"evaluate": {"env": arm}})
    assert all(env.closed and not env.seeds for env in Shaped.made)
    Shaped.made.clear()
    run(tmp_path / "b", spec | {"evaluate": {"episodes": 2, "env": arm | {"num_envs": 1}}})
    assert [env.total for env in Shaped.made if env.hardware and env.total] == [8]


def test_an_env_that_does_not_fit_is_refused_before_the_training(tmp_path):
    spec = {"env": SHAPED, "train": PPO, "evaluate": {"env": {"kwargs": {"inputs": 2}}}}
    config = RunConfig(experiment="a", name="a", seed=0, spec=spec, source_dir=".")
    with pytest.raises(UsageError) as performing:
        run(tmp_path, spec)
    assert not any(env.total for env in Shaped.made)
    with pytest.raises(UsageError) as checking:
        check_run(config)
    assert performing.value.keys == checking.value.keys == ("evaluate", "env")


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"evaluate": {"env": {"num_env": 2}}}, "evaluate.env.num_env: unknown key; did you mean 'num_envs'"),
        ({"evaluate": {"checkpoint": "best", "best_by": "success_rate"}}, "best_by needs evaluate.every"),
        ({"evaluate": {"env": {"chunk": 2}}}, "one chunk"),
        ({"evaluate": {"every": 5, "env": {"remote": "lab:1"}}}, "allow_robot"),
        ({"evaluate": {"env": {"num_envs": 2}}, "record": {"training": True}}, "one env"),
        (
            {
                "evaluate": {"checkpoint": "best"},
                "train": {"algorithm": "imitation", "data": [{"path": "a"}]},
            },
            "needs evaluate.every",
        ),
    ],
)
def test_a_mistake_in_the_keys_is_named(keys, fault, tmp_path):
    with pytest.raises(ConfigError, match=fault):
        plan_of(tmp_path, runs={"a": {"env": SHAPED, "train": PPO, **keys}})


def test_a_trial_plays_the_chosen_checkpoints_in_the_evaluations_env(tmp_path):
    env = {**SHAPED, "info_keys": ["tick"]}
    runs = {"best": {"train": PPO}, "last": {"train": PPO, "evaluate": {"checkpoint": "last"}}}
    shared = {"env": env, "evaluate": CONTRARY, "success": {"min_reward": 0}}
    plan = plan_of(tmp_path, shared=shared, runs=runs, trials={"runs": list(runs)})
    run_experiment(plan, Options(tmp_path / "out", in_process=True, report=False), Listener(), Stop())
    best, last = (RunFolder.of(tmp_path / "out", name, 0) for name in runs)
    alone, _ = run(tmp_path / "alone", {**shared, "train": PPO})
    for name in ("reward", "best_step", "Info/tick"):
        assert best.read_result()["metrics"][name] == alone.metrics[name]
    assert last.read_result()["metrics"]["reward"] < alone.metrics["reward"]
    assert list(curve(best)) == [40, 80, 120, 160, 200]


@pytest.mark.slow
def test_a_served_robot_is_evaluated_under_its_one_lease(lab):  # noqa: F811
    env = {"remote": lab.server.address, "kwargs": {"episode_duration_s": 0.3, "episode_cooldown_s": 0}}
    train = {"steps": 40, "rollout_steps": 10, "batch_size": 4, "epochs": 1, "reward_patience": 99}
    evaluate = {"episodes": 1, "every": 15, "allow_robot": True}
    done = lab.write({}, a={"env": env, "policy": DARING, "train": train, "evaluate": evaluate}).run()
    assert done.returncode == 0, done.stderr
    points = list(curve(RunFolder(lab.folder("a")), "Evaluation/Episode Length"))
    assert len(points) > 1 and points[-1] == lab.result("a")["steps"]
