"""The slopes that are written out, held to autograd."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

from rollwright.connectors import EnvSpaces
from rollwright.kernels import compiler
from rollwright.learn.sac.critics import BINS, Critics, projected, support
from rollwright.learn.sac.features import CriticFeatures
from rollwright.learn.sac.layers import Tower, passes_of
from rollwright.learn.sac.noise import TARGET_STD, Noise
from rollwright.learn.sac.parameters import WEIGHT_DECAY, Parameters
from rollwright.learn.sac.update import SacUpdate, imitation_loss
from rollwright.policies.networks.mlp import layers_of


@pytest.fixture(params=["numpy", "compiled"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("ROLLWRIGHT_FAST", str(int(request.param == "compiled")))
    assert bool(compiler.obstacle()) == (request.param == "numpy")


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def through(layers, activation, x, normalized):
    for weight, bias in layers[:-1]:
        x = x @ weight + bias
        x = getattr(functional, activation)(
            functional.rms_norm(x, x.shape[-1:], eps=1e-5) if normalized else x
        )
    return x @ layers[-1][0] + layers[-1][1]


def as_leaves(layers):
    return [[torch.tensor(array, requires_grad=True) for array in layer] for layer in layers]


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("copies", [(), (2,)])
@pytest.mark.parametrize("seed", range(4))
def test_a_pass_has_autograds_outputs_and_gradients(activation, copies, seed, either_path):
    random, normalized = np.random.default_rng(seed), bool(copies)
    rows, *sizes = random.integers(2, 9, seed + 3)
    layers = [
        (normal(random, *copies, a, b), normal(random, *copies, *[1] * len(copies), b))
        for a, b in itertools.pairwise(sizes)
    ]
    x, slopes = normal(random, rows, sizes[0]), normal(random, *copies, rows, sizes[-1])
    leaves, gradients = as_leaves(layers), [tuple(map(np.zeros_like, layer)) for layer in layers]
    expected = through(leaves, activation, torch.tensor(x), normalized)
    expected.backward(torch.tensor(slopes))

    ours = passes_of(Tower(layers, gradients, activation, normalized))
    np.testing.assert_allclose(ours.forward(x), expected.detach(), atol=1e-4)
    ours.backward(slopes, to_weights=True)
    for layer, theirs in zip(gradients, leaves, strict=True):
        for gradient, leaf in zip(layer, theirs, strict=True):
            np.testing.assert_allclose(gradient, leaf.grad, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("relative", [False, True])
def test_the_policys_loss_has_autograds_slopes_and_never_pushes_an_action_further_out(relative, either_path):
    random, vector = np.random.default_rng(0), spaces.Box(-9, 9, (5,), np.float32)
    critics, inputs, noisy = Critics(5, 3, 16, 1e-3, random), normal(random, 40, 5), normal(random, 40, 3)
    update = SacUpdate(None, None, critics, CriticFeatures(vector, EnvSpaces(vector, vector, None)))
    loss, slopes = update.policy_loss(noisy, {"inputs": inputs, "low": -1, "high": 1}, relative)

    action = torch.tensor(noisy.clip(-1, 1), requires_grad=True)
    layers = as_leaves(layers_of(critics.parameters.weights, "critics"))
    logits = through(layers, "relu", torch.cat([torch.tensor(inputs), action.asinh()], 1), True)
    shares = logits.softmax(-1) @ torch.linspace(0, 1, BINS)
    expected = -((shares + 0.02).log() if relative else shares).mean()
    expected.backward()
    outward = (np.abs(noisy) > 1) & (action.grad.numpy() * noisy < 0)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert 0 < outward.sum() < (np.abs(noisy) > 1).sum()
    np.testing.assert_allclose(slopes, action.grad.numpy() * ~outward, rtol=1e-2, atol=1e-7)


def imitated(outputs, actions, weights):
    columns = [np.float32(column)[:, None] for column in (outputs, actions, weights)]
    return imitation_loss(
        columns[0], {"now": {"low": -1, "high": 1}, "action": columns[1], "weight": columns[2]}
    )


def test_imitation_weighs_its_examples_and_takes_an_output_beyond_their_bound_as_right():
    _, slopes = imitated([2, 1.5, 0.5, -1, -1, 9], [1, 3, 1, 0, 0, 0], [1, 1, 1, 1, 0.25, 0])
    np.testing.assert_allclose(slopes[:, 0] / -slopes[3, 0], [0, 0, -0.5, -1, -0.25, 0])
    assert slopes[3, 0] < 0


def test_small_moves_are_imitated_as_firmly_as_large_ones():
    assert imitated([0, 0], [1, -1], [1, 1])[0] == pytest.approx(imitated([0, 0], [0.1, -0.1], [1, 1])[0])


@pytest.mark.parametrize("bounds", [(0, 1), (-300, 0), (-2, 70)])
def test_a_projected_distribution_keeps_its_mass_and_its_mean_within_the_support(bounds):
    random, values = np.random.default_rng(0), support(*bounds)
    probabilities = random.dirichlet(np.ones(BINS), 20).astype(np.float32)
    returns = random.uniform(-1, 1, (20, 1)) * np.ptp(values) / 4 + random.uniform(0, 1, (20, 1)) * values
    shares = projected(returns, probabilities, values)
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-5)
    means = (returns.clip(values[0], values[-1]) * probabilities).sum(1)
    np.testing.assert_allclose(shares @ values, means, atol=1e-5 * np.ptp(values))


def test_parameters_step_as_torchs_adamw_does(either_path):
    random = np.random.default_rng(0)
    theirs = torch.tensor(first := normal(random, 7), requires_grad=True)
    ours, adam = Parameters({"w": first}, 0.01), torch.optim.AdamW([theirs], 0.01, weight_decay=WEIGHT_DECAY)
    average = first
    for gradient in 1e-4 * normal(random, 30, 7):
        ours.gradients["w"][:], theirs.grad = gradient, torch.tensor(gradient)
        ours.descend(0.1)
        adam.step()
        average = 0.9 * average + 0.1 * theirs.detach().numpy()
    np.testing.assert_allclose(ours.weights["w"], theirs.detach(), atol=1e-5)
    np.testing.assert_allclose(ours.averages["w"], average, atol=1e-5)


def test_the_noise_falls_to_its_entropy_and_is_least_where_it_costs_most():
    random, noise = np.random.default_rng(0), Noise(np.zeros(2, np.float32), 3e-3)
    for _ in range(2000):
        drawn = noise.draw(64, random)
        noise.descend(drawn, drawn * np.float32([1, 4]))  # the slopes of a quadratic loss
    deviations = np.exp(noise.log_std)
    assert np.sqrt(deviations.prod()) == pytest.approx(TARGET_STD, rel=0.01)
    assert deviations[0] / deviations[1] == pytest.approx(2, rel=0.1)


def test_the_noise_never_passes_its_first_value():
    random, noise = np.random.default_rng(0), Noise(np.log(np.float32([0.01, 0.01])), 0.1)
    for _ in range(50):
        drawn = noise.draw(8, random)
        noise.descend(drawn, drawn * np.float32([-1, 4]))
        assert np.exp(noise.log_std).max() <= 0.01 + 1e-8
