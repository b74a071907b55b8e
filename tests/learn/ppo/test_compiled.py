"""Compiled acting and updates, held to numpy, which `test_gradients.py` holds to autograd."""

import logging

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollwright.connectors.connector import state_under
from rollwright.data.context import Context
from rollwright.data.finite import NumberError
from rollwright.data.trees import map_tree, named_leaves
from rollwright.kernels import second_core
from rollwright.learn.ppo.numpy_model import NumpyModel
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.ppo.update import Experience, update
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import initial_weights
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic
from rollwright.policies.spec import MlpSpec

LEAVES = st.one_of(
    st.integers(1, 20).map(lambda size: spaces.Box(-1, 1, (size,))),
    st.integers(1, 20).map(spaces.Discrete),
    st.lists(st.integers(1, 4), min_size=1, max_size=3).map(spaces.MultiDiscrete),
    st.integers(1, 3).map(spaces.MultiBinary),
)
NETWORKS = st.builds(
    MlpSpec,
    hidden=st.lists(st.integers(1, 40) | st.just(64), max_size=3),
    activation=st.sampled_from(["tanh", "relu", "elu"]),
    initial_std=st.floats(0.5, 2),
)
SPECS = st.builds(
    PpoSpec,
    steps=st.just(1),
    batch_size=st.integers(2, 70),
    epochs=st.integers(1, 2),
    clip_range=st.floats(0.05, 0.4),
    value_coef=st.floats(0, 2),
    entropy_coef=st.sampled_from([0.0, 0.01, 0.5]),
    reference_kl_coef=st.sampled_from([0.0, 0.3]),
    max_grad_norm=st.sampled_from([None, 0.05, 100.0]),
    max_kl=st.sampled_from([None, None, 0.06]),
)
MIXED = spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.MultiDiscrete([2, 3])])
SPEC = PpoSpec(steps=1, batch_size=32, epochs=3, entropy_coef=0.01)


class Case:
    def __init__(self, actions=MIXED, network=None, inputs=5, privileged=False, seed=0):
        self.random, self.head, self.network = (
            np.random.default_rng(seed),
            ActionHead(actions),
            network or MlpSpec(),
        )
        self.inputs, self.privileged = inputs, privileged
        seen = [spaces.Box(-9, 9, (width,)) for width in (inputs, inputs + 2 * privileged)]
        weights = initial_weights(self.network, *seen, self.head, seed)
        self.state = {f"network.{name}": w + 0.05 * self.normal(*w.shape) for name, w in weights.items()}

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def model(self, path, state=None):
        state = state or self.state
        network = MlpActorCritic(state_under("network", state), self.network.activation, self.head)
        model = NumpyModel(network, state_under("optimizer", state))
        if path == "compiled":
            assert model.compile(64) == path
        return model

    def experience(self, rows, pulled=False):
        """With three more rows, which are masked, and so may hold anything."""
        count = rows + 3
        columns = {"observation": self.normal(count, self.inputs), "advantage": self.normal(count)}
        columns |= {"critic_observation": self.normal(count, self.inputs + 2)} if self.privileged else {}
        sampler = self.model("numpy").network.sampler(1, self.random)
        sampler.act(columns["observation"], Context(None, [], []))
        columns["action"], log_prob = map_tree(lambda leaf: leaf[0], sampler.drawn(np.ones((1, count), int)))
        columns |= {"log_prob": log_prob + 0.3 * self.normal(count), "return": self.normal(count)}
        columns |= {"reference_log_prob": log_prob + self.normal(count)} if pulled else {}
        masked, kept = np.split(self.random.permutation(count), [3])
        columns["return"][masked] = columns["observation"][masked] = np.nan
        return Experience(columns, np.sort(kept))


def learn(model, experience, spec=SPEC, actor_rate=3e-4):
    return update(model, experience, spec, actor_rate, 1.0, np.random.default_rng(0))


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert (ours[name].shape, ours[name].dtype) == (expected.shape, expected.dtype)
        atol = 1e-5 if name.startswith("network") else 1e-4 * abs(expected).max(initial=0)
        np.testing.assert_allclose(ours[name], expected, rtol=0, atol=atol, err_msg=name)


@settings(max_examples=80)
@given(
    actions=st.lists(LEAVES, min_size=1, max_size=3).map(spaces.Tuple),
    network=NETWORKS,
    spec=SPECS,
    inputs=st.integers(1, 20),
    privileged=st.booleans(),
    counts=st.lists(st.integers(2, 100), min_size=1, max_size=3),
    actor_rate=st.sampled_from([3e-4, 3e-5, 0]),
    seed=st.integers(0, 1000),
)
@example(MIXED, MlpSpec(hidden=[300]), PpoSpec(steps=1, batch_size=300, epochs=1), 270, False, [599], 3e-4, 0)
def test_updates_give_the_losses_weights_and_moments_of_numpy(
    actions, network, spec, inputs, privileged, counts, actor_rate, seed
):
    case = Case(actions, network, inputs, privileged, seed)
    compiled, reference = case.model("compiled"), case.model("numpy")
    for rows in counts:
        experience = case.experience(rows, pulled=spec.reference_kl_coef)
        ours, theirs = (learn(model, experience, spec, actor_rate) for model in (compiled, reference))
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
        np.testing.assert_allclose(compiled.gradient, reference.gradient, rtol=1e-3, atol=1e-4)
        assert_close(compiled.get_state(), reference.get_state())


@settings(max_examples=60)
@given(
    actions=LEAVES | st.lists(LEAVES, min_size=1, max_size=3).map(spaces.Tuple),
    network=NETWORKS,
    inputs=st.integers(1, 20),
    slots=st.integers(1, 20),
    steps=st.integers(1, 5),
    seed=st.integers(0, 1000),
)
@example(MIXED, MlpSpec(), 5, 2, 300, 0)
@example(spaces.Box(-0.1, 0.1, (2,), np.float64), MlpSpec(hidden=[300]), 270, 300, 2, 0)
def test_acting_gives_the_actions_log_probabilities_and_values_of_numpy(
    actions, network, inputs, slots, steps, seed
):
    """Two rollouts are drawn before either is read, as with `overlap`, and the weights move meanwhile."""
    case, results = Case(actions, network, inputs, seed=seed), []
    seen = case.normal(2, steps, inputs, slots).swapaxes(2, 3)
    for path in ("compiled", "numpy"):
        learning, random = case.model(path).network, np.random.default_rng(seed)
        samplers, found = [], []
        for rollout, planned in zip(seen, (steps, steps + 1), strict=True):  # the second ends early
            samplers.append(learning.sampler(planned, random))
            learning.flat *= 0.9
            found += [samplers[-1].act(batch, Context(None, [], [])) for batch in rollout]
            found.append(learning.values(rollout.reshape(-1, inputs)))
        found += [sampler.drawn(np.ones((steps, slots), int)) for sampler in samplers]
        results.append(dict(named_leaves(tuple(found))))
    ours, theirs = results
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=name)


@pytest.mark.parametrize(("first", "second"), [("numpy", "compiled"), ("compiled", "numpy")])
def test_either_path_goes_on_from_the_others_checkpoint(first, second):
    case = Case()
    one, experience = case.model(first), case.experience(100)
    learn(one, experience)
    same, other = (case.model(path, one.get_state()) for path in (first, second))
    for model in (one, same, other):
        learn(model, experience)
    np.testing.assert_equal(same.get_state(), one.get_state())
    assert_close(other.get_state(), one.get_state())


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))], ids=["choice", "box"])
@pytest.mark.parametrize(
    "fault", ["observation", "advantage", "return", "log_prob", "actor", "critic", "overflow"]
)
def test_a_nan_or_an_overflow_is_reported_as_numpy_reports_it(fault, actions, activation):
    case = Case(actions, MlpSpec(hidden=[9], activation=activation))
    experience = case.experience(50)
    if fault == "overflow":
        experience.columns["return"][experience.rows[7]] = 1e30
    elif fault in experience.columns:
        experience.columns[fault][experience.rows[7]] = np.nan
    else:
        case.state[f"network.{fault}.0.weight"][1, 8] = np.nan
    messages = set()
    for path in ("numpy", "compiled"):
        with pytest.raises(NumberError, match="the loss") as raised:
            learn(case.model(path), experience)
        messages.add(str(raised.value))
    assert len(messages) == 1


@pytest.mark.parametrize("path", ["numpy", "compiled"])
def test_joining_short_epochs_changes_no_bit(path, monkeypatch):
    case, results = Case(), []
    experience = case.experience(101)
    for most in (0, 1000):
        monkeypatch.setattr("rollwright.learn.ppo.update._MOST_JOINED_ROWS", most)
        model = case.model(path)
        results.append((learn(model, experience), model.get_state()))
    np.testing.assert_equal(*results)


def test_a_second_core_changes_no_bit(monkeypatch):
    case, states = Case(), []
    experience = case.experience(1000)
    monkeypatch.setattr(second_core.Payoff, "pays", True)
    for free in (False, True):
        monkeypatch.setattr(second_core, "has_free_core", lambda free=free: free)
        model = case.model("compiled")
        states.append(([learn(model, experience) for _ in range(10)], model.get_state()))
    np.testing.assert_equal(*states)


def test_a_run_says_why_it_stays_in_numpy(monkeypatch, caplog):
    monkeypatch.setenv("ROLLWRIGHT_FAST", "0")
    with caplog.at_level(logging.INFO, "rollwright"):
        assert Case().model("numpy").compile(64) == "numpy"
    assert caplog.messages == ["the update runs in numpy: ROLLWRIGHT_FAST is 0"]
