"""A flow's noisy steps, held to the published formulas and to torch.distributions."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rollwright.data.context import Context
from rollwright.data.trees import map_tree
from rollwright.errors import UsageError
from rollwright.policies.actor_critic import actor_critic
from rollwright.policies.networks.flow.actor_critic import FlowActorCritic
from rollwright.policies.networks.flow.sde import noisy_steps
from rollwright.policies.networks.flow.sde_spec import FlowSamplingSpec
from rollwright.policies.networks.head import ActionHead
from tests.policies.networks.test_flow import STATE, flow

SAMPLERS = ["flow_sde", "flow_cps"]
WIDE = spaces.Box(-np.inf, np.inf, (4, 2), np.float32)
CONTEXT = Context(None, [], [])


def network_of(start, **sampling):
    pipelines, spec = start.config.pipelines(), FlowSamplingSpec(**sampling)
    return actor_critic(start, pipelines, pipelines.network_inputs, spec, None, cuda_graph=False)


def explore(network, ticks):
    """The inputs, actions, draws and log-probabilities of one step, in which so many rows ran."""
    random = np.random.default_rng(0)
    inputs, sampler = random.standard_normal((len(ticks), 3), np.float32), network.sampler(1, random)
    actions = sampler.act(inputs, CONTEXT)
    return inputs, actions, *map_tree(lambda leaf: leaf[0], sampler.drawn(np.array([ticks])))


def published_step(sampler, eta, x, v, t, delta):
    after, action, noise = t - delta, x - t * v, x + (1 - t) * v
    if sampler == "flow_cps":
        mean = (1 - after) * action + after * math.cos(eta * math.pi / 2) * noise
        return torch.distributions.Normal(mean, after * math.sin(eta * math.pi / 2))
    sigma = eta * math.sqrt(t / (delta if t == 1 else 1 - t))
    mean = (1 - after) * action + (after - sigma**2 * delta / (2 * t)) * noise
    return torch.distributions.Normal(mean, sigma * math.sqrt(delta))


def test_the_deviations_are_the_published_ones():
    assert noisy_steps("flow_sde", 0.5, 4).std == pytest.approx([0.5, 0.433, 0.25, 0.144], abs=5e-4)
    assert noisy_steps("flow_cps", 0.5, 4).std == pytest.approx([0.530, 0.354, 0.177, 0], abs=5e-4)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("noisy", ["all", "one"])
def test_a_draw_is_scored_by_the_published_formulas_on_the_rows_that_ran(sampler, noisy):
    ticks = [4, 3, 1, 0] * 8
    network = network_of(flow(flow_steps=4), sampler=sampler, noise_level=0.5, noisy_steps=noisy)
    inputs, _, draws, log_prob = explore(network, ticks)
    expected, entropy = np.zeros(len(ticks)), 0
    with torch.no_grad():
        for row, place in np.ndindex(draws["step"].shape):
            x, after = (torch.tensor(draws[end][row, place][None]) for end in ("before", "after"))
            t, features = (
                1 - draws["step"][row, place] / 4,
                network.module.features(torch.tensor(inputs[[row]])),
            )
            step = published_step(
                sampler, 0.5, x, network.module.velocity(features, x, torch.full([1], t)), t, 1 / 4
            )
            expected[row] += step.log_prob(after)[0, : 2 * ticks[row]].sum()
            entropy += step.entropy()[0, : 2 * ticks[row]].sum() / len(ticks)
        assert network.score(*map_tree(torch.tensor, (inputs, draws)))[1].item() == pytest.approx(
            float(entropy), rel=1e-4
        )
    np.testing.assert_allclose(log_prob, expected, atol=1e-4)
    np.testing.assert_allclose(network.log_probs(inputs, draws), expected, atol=1e-4)
    with_noise = set(range(4 if sampler == "flow_sde" else 3))
    assert set(draws["step"].ravel()) == with_noise
    assert draws["step"].shape[1] == (1 if noisy == "one" else len(with_noise))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_with_no_noise_a_sampler_is_the_plain_flow(sampler):
    steps = noisy_steps(sampler, 0.0, 5)
    assert not steps.std.any()
    assert not steps.shrink.any()
    network = network_of(flow(actions=WIDE), sampler=sampler, noise_level=1e-12)
    inputs, actions, draws, _ = explore(network, [4] * 5)
    plain = network.module(torch.tensor(inputs), torch.tensor(draws["before"][:, 0])).detach()
    np.testing.assert_allclose(actions.reshape(5, -1), plain, atol=1e-5)


class Gaussian(nn.Module):
    """The exact flow to actions of mean 0.3 and deviation 0.5."""

    def velocity(self, features, x, t):
        t = t[:, None]
        return (t - (1 - t) * 0.25) / (t**2 + (1 - t) ** 2 * 0.25) * (x - (1 - t) * 0.3) - 0.3


def test_the_sde_keeps_the_flows_own_distribution():
    start = flow(actions=WIDE, target=f"{__name__}:Gaussian", flow_steps=100)
    actions = explore(network_of(start, noise_level=0.7), [4] * 1000)[1]
    assert (actions.mean(), actions.std()) == pytest.approx((0.3, 0.5), abs=0.02)


def test_each_leaf_of_a_nested_action_counts_its_own_rows():
    parts = spaces.Dict(arm=spaces.Box(-1, 1, (2, 3)), grip=spaces.Box(-1, 1, (2,)))
    assert ActionHead(parts).rows(2).tolist() == [0, 0, 0, 1, 1, 1, 0, 1]


def test_cps_on_a_flow_of_one_step_is_refused():
    with pytest.raises(UsageError, match="no noise in a flow's last step"):
        network_of(flow(STATE, flow_steps=1), sampler="flow_cps")


class Padded(nn.Module):
    """Predicts 6 rows of 5, as a large pretrained model does, of which 4 rows of 2 are played."""

    steps = 3

    def __init__(self):
        super().__init__()
        self.expert = nn.Linear(33, 30)

    def features(self, inputs):
        return {"prefix": inputs}

    def velocity(self, features, x, t):
        return self.expert(torch.cat([features["prefix"], x], 1))

    def outputs(self, x):
        return x.reshape(-1, 6, 5)[:, :4, :2].flatten(1)


def test_padding_gets_no_noise_and_is_not_scored():
    rows, field = np.full((6, 5), -1), Padded()
    rows[:4, :2] = np.arange(4)[:, None]
    network = FlowActorCritic(
        field, rows.ravel(), nn.Linear(3, 1), ActionHead(WIDE), FlowSamplingSpec(), None, torch.device("cpu")
    )
    inputs, actions, draws, log_prob = explore(network, [4] * 6)
    x, padding = torch.tensor(draws["before"][:, 0]), rows.ravel() < 0
    plain = (x - field.velocity({"prefix": torch.tensor(inputs)}, x, None) / 3).detach().numpy()
    assert (np.isclose(draws["after"][:, 0], plain, atol=1e-6) == padding).all()
    assert (actions == draws["after"][:, -1].reshape(-1, 6, 5)[:, :4, :2]).all()
    draws["after"][..., padding] += 1
    np.testing.assert_allclose(network.log_probs(inputs, draws), log_prob, atol=1e-4)
