from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from threadpoolctl import threadpool_info, threadpool_limits

from rollwright import timing
from rollwright.connectors import Connector
from rollwright.connectors.connector import state_under
from rollwright.data.finite import NumberError
from rollwright.data.trees import map_tree
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import EnvWrapper
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.learn import checkpoints
from rollwright.policies.networks.distribution import Likelihood, noise
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import forward, layers_of
from rollwright.policies.saved import BEST, LAST, Checkpoint
from tests.rollout.test_scores import Task
from tests.spaces import assert_trees_equal
from tests.tasks import Counter, by_index, run, spied

ECHO = {"target": "tests.tasks:Echo", "num_envs": 8}
COUNTER = {"target": "tests.tasks:Counter", "num_envs": 2}
QUICK = {"steps": 120, "rollout_steps": 20, "batch_size": 20, "epochs": 2}
SEEN = []


class Patchy(EnvWrapper):
    """Every reward comes late, and each third step's never does."""

    def __init__(self, every=3):
        super().__init__(LocalEnvs(Counter, 2))
        self._steps, self._every = 0, every

    def receive(self):
        step = self.env.receive()
        self._steps += 1
        late = {slot: Future() for slot in range(2)}
        for slot, future in late.items():
            future.set_result(float(step.reward[slot]) if self._steps % self._every == 0 else None)
        return replace(step, reward=np.full(2, np.nan), late=late)


class DropsOneSlot(Connector):
    def __call__(self, data, context):
        return {**data, "valid": data["valid"] & np.array([True, False])}


def accounts(folder):
    """(executed, learned, masked, waiting) at each point."""
    scalars = read_scalars(folder)
    columns = [scalars[f"Steps/{name}"].values for name in ("Executed", "Learned", "Masked", "Waiting")]
    return list(zip(*columns, strict=True))


def state_of(folder):
    return Checkpoint.read(folder.checkpoint).state


@pytest.mark.parametrize("overlap", [False, True])
def test_training_on_nested_spaces_lifts_the_interval_clear_of_the_untrained_one(overlap, tmp_path):
    train = {
        "steps": 4000,
        "rollout_steps": 32,
        "epochs": 4,
        "gamma": 0,
        "learning_rate": 5e-3,
        "overlap": overlap,
    }
    before, _ = run(tmp_path / "a", {"env": ECHO, "policy": {"type": "mlp"}, "evaluate": {"episodes": 30}})
    after, _ = run(tmp_path / "b", {"env": ECHO, "train": train, "evaluate": {"episodes": 30}})
    assert after.intervals["reward"][0] > before.intervals["reward"][1]
    assert after.metrics["reward"] > 17  # of 20: every kind of leaf was learned


@pytest.mark.parametrize("overlap", [False, True])
def test_the_same_seed_gives_the_same_result_and_another_does_not(overlap, tmp_path):
    train = {
        **QUICK,
        "steps": 480,
        "normalize_observations": True,
        "normalize_rewards": True,
        "overlap": overlap,
    }
    spec = {"env": ECHO, "train": train, "evaluate": {"episodes": 3}}
    first, again, other = (run(tmp_path / str(n), spec, seed)[1] for n, seed in enumerate([1, 1, 2]))
    assert_trees_equal(state_of(first), state_of(again))
    assert by_index(first) == by_index(again) != by_index(other)


def test_a_cut_episode_bootstraps_from_its_final_observation(tmp_path):
    frozen = {**QUICK, "steps": 40, "learning_rate": 1e-30}
    (columns,) = spied(tmp_path, {"env": COUNTER, "train": frozen})
    critic = layers_of(state_under("network", Checkpoint.read(tmp_path).state), "critic")
    following = columns["observation"] + np.float32([0, 1])
    expected, goes_on = forward(critic, "tanh", following)[..., 0], ~columns["terminated"]
    assert columns["truncated"][:-1].any()
    np.testing.assert_allclose(columns["next_value"][goes_on], expected[goes_on], atol=1e-5)


def test_late_rewards_are_learned_from_and_missing_ones_masked_and_counted(tmp_path):
    rollouts = spied(tmp_path, {"env": {"target": f"{__name__}:Patchy"}, "train": QUICK})
    for columns in rollouts:
        valid = columns["valid"]
        assert_trees_equal(columns["reward"][valid], columns["observation"][valid][:, 1] + 1.0)
        assert not columns["advantage"][~valid].any()
    assert accounts(tmp_path)[-1] == (120, 40, 80, 0)


class Coasting(EnvWrapper):
    """Each episode's ending comes in a step that ran no tick, as when an arm succeeds while it waits."""

    def __init__(self):
        super().__init__(LocalEnvs(lambda: Task(3), 1))

    def receive(self):
        step = self.env.receive()
        if step.ended is None:
            return step
        return replace(
            step,
            ticks=np.zeros(1, int),
            reward=np.array([10.0]),
            terminated=step.ended,
            truncated=~step.ended,
        )


def test_a_success_in_a_step_without_ticks_is_learned_by_the_last_row_that_ran(tmp_path):
    columns = spied(tmp_path, {"env": {"target": f"{__name__}:Coasting"}, "train": QUICK})[0]
    assert columns["valid"][:3, 0].tolist() == [True, True, False]
    assert columns["return"][1, 0] == pytest.approx(11)


def test_too_few_rows_wait_for_more(tmp_path):
    run(tmp_path, {"env": {"target": f"{__name__}:Patchy", "kwargs": {"every": 10}}, "train": QUICK})
    assert accounts(tmp_path) == [(40, 0, 36, 4), (80, 0, 72, 8), (120, 12, 108, 0)]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_last_rollout_too_short_for_an_update_is_counted_and_not_collected_again(overlap, tmp_path):
    spec = {"env": COUNTER, "train": {**QUICK, "steps": 84, "overlap": overlap}}
    for resume in (False, True):
        tally, folder = run(tmp_path, spec, resume=resume)
        assert accounts(tmp_path) == [(40, 40, 0, 0), (80, 80, 0, 0), (84, 80, 0, 4)]
        assert tally.steps == Checkpoint.read(folder.checkpoint).progress["standing"]["steps"] == 84


def test_rows_that_a_connector_takes_out_count_as_masked(tmp_path):
    connectors = {"training": [{"target": f"{__name__}:DropsOneSlot"}]}
    run(tmp_path, {"env": COUNTER, "train": QUICK, "connectors": connectors})
    assert accounts(tmp_path)[-1] == (120, 60, 60, 0)


class Reshapes(Connector):
    def __init__(self, column, axis):
        self._column, self._axis = column, axis

    def __call__(self, data, context):
        changed = map_tree(
            lambda leaf: np.atleast_3d(leaf).mean(self._axis, keepdims=True), data[self._column]
        )
        return {**data, self._column: changed}


@pytest.mark.parametrize(
    ("column", "axis", "message"),
    [
        ("advantage", 1, r"'advantage' the shape \(20, 1, 1\), expected \(20, 8\)"),
        ("log_prob", 2, r"'log_prob' the shape \(20, 8, 1\), expected \(20, 8\)"),
        ("observation", 0, r"'observation' the shape \(1, 8, \d+\), expected \(20, 8, \d+\)"),
        ("action", 2, r"'action/continuous' the shape \(20, 8, 1\), expected \(20, 8, 2\)"),
    ],
)
def test_a_column_that_a_connector_has_reshaped_is_refused_by_name(column, axis, message, tmp_path):
    piece = {"target": f"{__name__}:Reshapes", "kwargs": {"column": column, "axis": axis}}
    connectors = {"training": [{"type": "gae"}, piece]}
    with pytest.raises(UsageError, match=message):
        run(tmp_path, {"env": ECHO, "train": {**QUICK, "steps": 160}, "connectors": connectors})


def test_steps_count_ticks_and_stop_at_the_budget(tmp_path):
    env = {"id": "Pendulum-v1", "num_envs": 2, "chunk": 4}
    tally, _ = run(tmp_path, {"env": env, "train": {**QUICK, "steps": 500}})
    assert tally.steps == 504
    assert timing.snapshot()["step"].count == 63


def test_annealing_lowers_the_learning_rate_and_hidden_keys_stay_out(tmp_path):
    run(tmp_path, {"env": COUNTER, "train": {**QUICK, "anneal": True, "learning_rate": 3e-3}})
    scalars = read_scalars(tmp_path)
    np.testing.assert_allclose(scalars["Policy/Learning Rate"].values, [3e-3, 2e-3, 1e-3], rtol=1e-6)
    assert not {"Step", "Is Training"} & scalars.keys()


def test_the_kl_limit_ends_an_update_early(tmp_path):
    train = {**QUICK, "steps": 40, "epochs": 50, "learning_rate": 1e-2}
    free = state_of(run(tmp_path / "a", {"env": COUNTER, "train": train})[1])
    held = state_of(run(tmp_path / "b", {"env": COUNTER, "train": {**train, "max_kl": 1e-3}})[1])
    assert 1 <= held["optimizer.steps"] < 10 < free["optimizer.steps"] == 100


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("nan observation", NumberError, r"at step 59: observation of env 0 is NaN at index \[1\]"),
        ("nan reward", NumberError, "at step 59: reward of env 0 is NaN"),
        ("huge reward", NumberError, "in the update after step 80: the loss 'Losses/Policy' is NaN"),
        ("interrupt", KeyboardInterrupt, None),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_fault_ends_the_run_and_keeps_the_last_good_weights(fault, error, message, tmp_path):
    with pytest.raises(error, match=message):
        run(tmp_path / "a", {"env": {**COUNTER, "kwargs": {"fault": fault, "at": 30}}, "train": QUICK})
    _, one_update = run(tmp_path / "b", {"env": COUNTER, "train": {**QUICK, "steps": 40}})
    assert_trees_equal(Checkpoint.read(tmp_path / "a").state, state_of(one_update))


class InterruptLast(Connector):
    """Ctrl+C in the third update."""

    calls = 0

    def __call__(self, data, context):
        self.calls += 1
        if self.calls == 3:
            raise KeyboardInterrupt
        return data


@pytest.mark.parametrize("overlap", [False, True])
def test_a_resume_makes_up_for_an_update_that_was_cut_short(overlap, tmp_path):
    connectors = {"training": [{"target": f"{__name__}:InterruptLast"}]}
    spec = {"env": COUNTER, "train": {**QUICK, "overlap": overlap}, "connectors": connectors}
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, spec)
    tally, folder = run(tmp_path, spec, resume=True)
    assert (tally.steps, state_of(folder)["optimizer.steps"]) == (120, 12)
    assert read_scalars(tmp_path)["Steps/Learned"].values.tolist() == [40, 80, 120]
    assert timing.snapshot()["learn"].count == 3


@pytest.mark.parametrize("overlap", [False, True])
def test_a_resume_collects_again_the_rows_that_were_waiting(overlap, tmp_path, monkeypatch):
    spec = {
        "env": {"target": f"{__name__}:Patchy", "kwargs": {"every": 10}},
        "train": {**QUICK, "overlap": overlap},
        "connectors": {"training": [{"target": f"{__name__}:InterruptLast"}]},
    }
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, spec)
    assert accounts(tmp_path)[-1] == (80, 0, 72, 8)
    monkeypatch.setattr(InterruptLast, "calls", 3)  # so it doesn't interrupt again
    run(tmp_path, spec, resume=True)
    assert accounts(tmp_path) == [(40, 0, 36, 4), (80, 0, 72, 8), (120, 12, 108, 0)]


class Outage(Connector):
    """After one update, leaves two rows to wait. Notes what is on disk at each rollout."""

    calls = 0

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self, data, context):
        self.calls += 1
        stored = self.folder / "checkpoint" / LAST
        SEEN.append(stored.exists() and Checkpoint.read(self.folder).progress["standing"]["updates"])
        kept = np.arange(20)[:, None] < {1: 20, 2: 1}.get(self.calls, 0)
        return {**data, "valid": data["valid"] & kept}


def test_an_update_reaches_the_disk_when_due_although_later_rows_wait(tmp_path, monkeypatch):
    SEEN.clear()
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: len(SEEN)))
    outage = {"target": f"{__name__}:Outage", "kwargs": {"folder": str(tmp_path)}}
    train = {**QUICK, "steps": 160, "checkpoint_interval_s": 3}
    run(tmp_path, {"env": COUNTER, "train": train, "connectors": {"training": [outage]}})
    assert SEEN == [False, False, False, 1]


class Stateful(Connector):
    """Notes each copy of the state, and can raise Ctrl+C in an update."""

    calls, interrupt_at = 0, None

    def __call__(self, data, context):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        return data

    def get_state(self):
        SEEN.append(self.calls)
        return {}


class Large(torch.nn.Module):
    """An actor and a critic of these have more weights than are copied after every update."""

    def __init__(self, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(2, outputs)
        self.frozen = torch.nn.Parameter(
            torch.zeros(checkpoints.MOST_WEIGHTS_COPIED // 2), requires_grad=False
        )

    def forward(self, observation):
        return self.layer(observation)


def large(interval_s=3600, env=COUNTER):
    SEEN.clear()
    piece = {"target": f"{__name__}:Stateful"}
    return {
        "env": env,
        "policy": {"type": "torch", "target": f"{__name__}:Large"},
        "train": {**QUICK, "checkpoint_interval_s": interval_s},
        "connectors": {"training": [piece]},
    }


@pytest.mark.parametrize(("interval_s", "copied_after"), [(3600, [3]), (0, [1, 2, 3])])
def test_a_large_state_is_copied_only_to_be_written(interval_s, copied_after, tmp_path):
    _, folder = run(tmp_path, large(interval_s))
    assert copied_after == SEEN
    assert state_of(folder)["optimizer.steps"] == 12
    assert Checkpoint.read(folder.checkpoint / BEST).trained


@pytest.mark.parametrize(
    ("fault", "update", "updates_kept"), [("interrupt", None, 2), (None, 3, 0)], ids=["rollout", "update"]
)
def test_an_interrupted_large_state_is_saved_whole_or_as_last_written(
    fault, update, updates_kept, tmp_path, monkeypatch
):
    monkeypatch.setattr(Stateful, "interrupt_at", update)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, large(env={**COUNTER, "kwargs": {"fault": fault, "at": 50}}))
    monkeypatch.undo()
    stored = Checkpoint.read(tmp_path)
    assert stored.progress["standing"]["steps"] == 40 * updates_kept
    assert stored.state.get("optimizer.steps", 0) == 4 * updates_kept
    tally, folder = run(tmp_path, large(), resume=True)
    assert (tally.steps, state_of(folder)["optimizer.steps"]) == (120, 12)


def test_with_overlap_a_fault_in_the_env_keeps_a_large_states_finished_updates(tmp_path):
    spec = large(env={**COUNTER, "kwargs": {"fault": "raise", "at": 50}})
    with pytest.raises(RuntimeError):
        run(tmp_path, {**spec, "train": {**spec["train"], "overlap": True}})
    assert Checkpoint.read(tmp_path).progress["standing"]["steps"] == 40


def test_a_training_without_an_update_says_so(tmp_path, caplog):
    run(tmp_path, {"env": {"target": f"{__name__}:Patchy", "kwargs": {"every": 999}}, "train": QUICK})
    assert "no update, so the policy is unchanged: of 120 steps, 120 had no reward" in caplog.text


class Narrow(Counter):
    action_space = spaces.Box(-0.1, 0.1, (1,), np.float64)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


def test_clipped_actions_lie_within_float64_bounds(tmp_path):
    assert run(tmp_path, {"env": {"target": f"{__name__}:Narrow"}, "train": QUICK})[0].steps == 120


class Divide(Connector):
    def __init__(self, columns=2):
        self.columns = columns

    def __call__(self, data, context):
        return data[:, : self.columns] / np.full(self.columns, 2, np.float64)


def test_a_users_connector_may_give_float64_but_no_shape_that_it_didnt_announce(tmp_path):
    def spec(columns):
        entry = {"target": f"{__name__}:Divide", "kwargs": {"columns": columns}}
        return {"env": COUNTER, "train": QUICK, "connectors": {"observation": [entry]}}

    assert state_of(run(tmp_path / "a", spec(2))[1])["optimizer.steps"] == 12
    with pytest.raises(UsageError, match=r"has shape \(1,\), and its space says \(2,\)"):
        run(tmp_path / "b", spec(1))


def test_evaluation_leaves_the_normalisers_as_training_did(tmp_path):
    spec = {"env": ECHO, "train": {**QUICK, "normalize_observations": True}, "evaluate": {"episodes": 16}}
    tally, trained = run(tmp_path / "a", spec)
    assert state_of(trained)["observation.0.0.count"] == tally.steps
    policy = {"type": "checkpoint", "path": str(trained.checkpoint)}
    alone = run(
        tmp_path / "b", {"env": {**ECHO, "num_envs": 1}, "policy": policy, "evaluate": {"episodes": 16}}
    )
    assert by_index(alone[1]) == by_index(trained)


def test_training_goes_on_from_a_checkpoint_with_new_noise(tmp_path):
    _, first = run(tmp_path / "a", {"env": COUNTER, "train": QUICK})
    policy = {"type": "checkpoint", "path": str(first.checkpoint), "initial_std": 0.1}
    _, second = run(
        tmp_path / "b", {"env": COUNTER, "policy": policy, "train": {**QUICK, "learning_rate": 1e-30}}
    )
    assert_trees_equal(state_of(second)["network.actor.0.weight"], state_of(first)["network.actor.0.weight"])
    assert np.exp(state_of(second)["network.log_std"]) == pytest.approx(0.1)


def test_samples_come_as_often_as_their_log_probabilities_say():
    head, count = ActionHead(spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.MultiDiscrete([3, 2])])), 40_000
    outputs, log_std = np.float32([[0.5, 1, 0, -1, 0.3, 0]]).repeat(count, 0), np.float32([-1])
    drawn = outputs + noise(head, log_std, (count,), np.random.default_rng(0))
    assert (drawn[:, 0].mean(), drawn[:, 0].std()) == pytest.approx((0.5, np.exp(-1)), abs=0.01)
    kinds, counts = np.unique(head.actions(drawn)[1], axis=0, return_counts=True)
    density = np.exp(
        Likelihood(head, outputs[:6], log_std, {"continuous": outputs[:6, :1], "choices": kinds}).log_prob
    )
    np.testing.assert_allclose(counts / count, density * np.exp(-1) * np.sqrt(2 * np.pi), atol=0.01)


class Threads(Connector):
    def __call__(self, data, context):
        SEEN.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return data


def test_a_small_network_learns_on_one_thread(tmp_path):
    SEEN.clear()
    spec = {"env": COUNTER, "train": QUICK, "connectors": {"training": [{"target": f"{__name__}:Threads"}]}}
    with threadpool_limits(2, "blas"):
        run(tmp_path, spec)
    assert set(SEEN) == {1}
