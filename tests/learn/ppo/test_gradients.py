"""The written-out backward pass and both Adams, held to autograd, torch.distributions and torch's Adam."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rollwright.connectors.connector import state_under
from rollwright.data.context import Context
from rollwright.data.trees import map_tree
from rollwright.learn.ppo.model import Objective
from rollwright.learn.ppo.numpy_model import NumpyModel
from rollwright.learn.ppo.torch_model import TorchModel
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import initial_weights
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic
from rollwright.policies.networks.torch_actor_critic import TorchActorCritic
from rollwright.policies.networks.torch_network import BuiltIn
from rollwright.policies.spec import MlpSpec

SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
LEAVES = st.one_of(
    SHAPES.map(lambda shape: spaces.Box(-1, 1, shape)),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.lists(st.integers(1, 4), min_size=1, max_size=3).map(spaces.MultiDiscrete),
    st.integers(1, 3).map(spaces.MultiBinary),
)
ACTIONS = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
NETWORKS = st.builds(
    MlpSpec,
    hidden=st.lists(st.integers(1, 12), max_size=3),
    activation=st.sampled_from(["tanh", "relu", "elu"]),
    initial_std=st.floats(0.5, 2),
)
OBJECTIVES = st.builds(
    Objective,
    st.floats(0.05, 0.4),
    st.floats(0, 2),
    st.sampled_from([0.0, 0.01, 0.5]),
    st.sampled_from([0.0, 0.3]),
)


def make_model(kind, weights, activation, actions, optimizer=None):
    if kind == "numpy":
        return NumpyModel(MlpActorCritic(weights, activation, ActionHead(actions)), optimizer or {})
    towers = [BuiltIn(weights, tower, activation) for tower in ("actor", "critic")]
    return TorchModel(TorchActorCritic(*towers, actions, weights, torch.device("cpu")), optimizer or {})


class Textbook:
    """PPO as the paper has it, in float64, sharing no code with either model."""

    def __init__(self, weights, network, head):
        self.weights = {
            name: torch.tensor(weights[name]).double().requires_grad_() for name in sorted(weights)
        }
        self._network, self._head = network, head

    def tower(self, name, x):
        for layer in range(len(self._network.hidden) + 1):
            x = getattr(torch.nn.functional, self._network.activation)(x) if layer else x.double()
            x = x @ self.weights[f"{name}.{layer}.weight"] + self.weights[f"{name}.{layer}.bias"]
        return x

    def likelihood(self, batch):
        means, *groups = self.tower("actor", batch["observation"]).split(
            [self._head.continuous, *self._head.sizes], 1
        )
        normal = torch.distributions.Normal(means, self.weights["log_std"].exp())
        log_prob = normal.log_prob(batch["action"].get("continuous", means)).sum(1)
        entropy = normal.entropy().sum(1)
        for group, logits in enumerate(groups):
            choice = torch.distributions.Categorical(logits=logits)
            log_prob = log_prob + choice.log_prob(batch["action"]["choices"][:, group])
            entropy = entropy + choice.entropy()
        return log_prob, entropy.mean()

    def losses(self, batch, objective):
        log_prob, entropy = self.likelihood(batch)
        ratio, advantage = (log_prob - batch["log_prob"]).exp(), batch["advantage"].double()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        clipped = ratio.clamp(1 - objective.clip_range, 1 + objective.clip_range)
        policy = -torch.min(ratio * advantage, clipped * advantage).mean()
        values = self.tower("critic", batch.get("critic_observation", batch["observation"]))[:, 0]
        value = ((values - batch["return"]) ** 2).mean()
        pull = objective.reference_kl_coef * ((log_prob - batch.get("reference_log_prob", 0)) ** 2).mean() / 2
        (policy + objective.value_coef * value - objective.entropy_coef * entropy + pull).backward()
        shown = [policy, value, entropy, (ratio - 1 - ratio.log()).mean(), (clipped != ratio).double().mean()]
        return torch.stack(shown).detach().numpy()


@pytest.mark.parametrize("kind", ["numpy", "torch"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    actions=ACTIONS,
    network=NETWORKS,
    objective=OBJECTIVES,
    inputs=st.integers(1, 6),
    privileged=st.booleans(),
    rows=st.integers(2, 24),
    max_norm=st.sampled_from([None, 0.05, 100.0]),
    actor_share=st.sampled_from([1, 0.1, 0]),
    seed=st.integers(0, 1000),
)
def test_losses_gradients_and_steps_are_those_of_autograd_and_adam(
    kind, actions, network, objective, inputs, privileged, rows, max_norm, actor_share, seed
):
    random, head = np.random.default_rng(seed), ActionHead(actions)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    seen = [spaces.Box(-9, 9, (width,)) for width in (inputs, inputs + 2 * privileged)]
    weights = {k: w + 0.2 * normal(*w.shape) for k, w in initial_weights(network, *seen, head, seed).items()}
    model, textbook = make_model(kind, weights, network.activation, actions), Textbook(weights, network, head)
    towers = [
        [w for name, w in textbook.weights.items() if name.startswith("critic") == of] for of in (False, True)
    ]
    adam = torch.optim.Adam([{"params": tower} for tower in towers], eps=1e-5)

    for learning_rate in (1e-2, 3e-3, 1e-3):
        batch = {"observation": normal(rows, inputs), "advantage": normal(rows), "return": normal(rows)}
        batch |= {"critic_observation": normal(rows, inputs + 2)} if privileged else {}
        sampler = model.network.sampler(1, random)
        sampler.act(batch["observation"], Context(None, [], []))
        batch["action"], log_prob = map_tree(lambda leaf: leaf[0], sampler.drawn(np.ones((1, rows), int)))
        batch["log_prob"] = log_prob + 0.3 * normal(rows)  # so that some rows are clipped, on both sides
        batch |= {"reference_log_prob": log_prob + normal(rows)} if objective.reference_kl_coef else {}
        tensors = map_tree(torch.tensor, batch)
        np.testing.assert_allclose(log_prob, textbook.likelihood(tensors)[0].detach(), rtol=1e-4, atol=1e-4)

        adam.zero_grad()
        losses = model.find_gradient(batch, objective)
        np.testing.assert_allclose(losses, textbook.losses(tensors, objective), rtol=1e-3, atol=1e-4)
        flat = np.asarray(model.gradient)
        expected = torch.cat([weight.grad.ravel() for weight in textbook.weights.values()])
        np.testing.assert_allclose(flat, expected, rtol=1e-3, atol=1e-4)

        # Adam turns the rounding of a gradient near 0 into a whole step, so both get the very same one.
        sizes = [weight.numel() for weight in textbook.weights.values()]
        for weight, gradient in zip(textbook.weights.values(), torch.tensor(flat).split(sizes), strict=True):
            weight.grad.copy_(gradient.view(weight.shape))
        if max_norm is not None:
            torch.nn.utils.clip_grad_norm_(textbook.weights.values(), max_norm)
        adam.param_groups[0]["lr"], adam.param_groups[1]["lr"] = actor_share * learning_rate, learning_rate
        adam.step()
        model.descend(actor_share * learning_rate, learning_rate, max_norm)
        state = model.get_state()
        for name, weight in textbook.weights.items():
            np.testing.assert_allclose(state[f"network.{name}"], weight.detach(), atol=2e-6, err_msg=name)


@pytest.mark.parametrize(("first", "second"), [("numpy", "torch"), ("torch", "numpy")])
def test_either_model_goes_on_from_the_others_checkpoint(first, second):
    box, network, random = spaces.Box(-1, 1, (3,)), MlpSpec(hidden=[4] * 11), np.random.default_rng(0)
    weights = initial_weights(network, box, box, ActionHead(box), 0)
    one = make_model(first, weights, "tanh", box)
    rows = random.standard_normal((5, 16, 3), np.float32)
    batch = {"observation": rows[0], "action": {"continuous": rows[1]}, "log_prob": rows[2, :, 0] - 4}
    batch |= {"advantage": rows[3, :, 0], "return": rows[4, :, 0]}

    def learn(model):
        model.find_gradient(batch, Objective(0.2, 0.5, 0.01))
        model.descend(1e-3, 1e-3, 0.5)
        return model.get_state()

    state = learn(one)
    other = make_model(second, state_under("network", state), "tanh", box, state_under("optimizer", state))
    ours, theirs = learn(one), learn(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)


def test_torch_draws_actions_as_often_as_their_probabilities_say():
    actions, box = spaces.Tuple([spaces.Box(-50, 50, (1,)), spaces.Discrete(3)]), spaces.Box(-1, 1, (1,))
    weights = initial_weights(MlpSpec(hidden=[], initial_std=2), box, box, ActionHead(actions), 0)
    weights["actor.0.bias"][:] = [1, *np.log([0.1, 0.3, 0.6])]
    sampler = make_model("torch", weights, "tanh", actions).network.sampler(100, np.random.default_rng(0))
    draws = [sampler.act(np.zeros((200, 1), np.float32), Context(None, [], [])) for _ in range(100)]
    moves, choices = (np.concatenate(leaf) for leaf in zip(*draws, strict=True))
    assert (moves.mean(), moves.std()) == pytest.approx((1, 2), abs=0.05)
    assert np.bincount(choices) / len(choices) == pytest.approx([0.1, 0.3, 0.6], abs=0.015)
    assert len({draw[0].tobytes() for draw in draws}) == 100
