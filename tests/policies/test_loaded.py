"""`load_policy` in a user's own loop."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

import rollwright
from rollwright import UsageError, load_policy
from rollwright.connectors import Connector, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import for_foreign
from rollwright.policies.config import PolicyConfig
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import CallableSpec, FlowSpec, MlpSpec, TorchSpec
from rollwright.policies.trainable import untrained

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
WIDE = spaces.Box(-100, 100, (2,), np.float32)
REMEMBERING = {
    "observation": [{"type": "previous"}, {"type": "frame_stack", "frames": 3}],
    "action": [{"type": "smooth"}],
}
KINDS = {
    "mlp": {},
    "connectors": {"connectors": REMEMBERING},
    "lstm": {"network": MlpSpec(memory="lstm", memory_size=4)},
    "gru": {"network": MlpSpec(memory="gru", memory_size=4)},
    "flow": {"network": FlowSpec(type="flow", width=8)},
}


@pytest.fixture
def saved(tmp_path):
    def save(network=None, observation=VECTOR, action=WIDE, connectors=None):
        listed = ConnectorsSpec(**connectors or {})
        config = PolicyConfig.for_env(EnvSpaces(observation, action), {}, network or MlpSpec(), listed, True)
        untrained(config, 0, to_train=False).write(tmp_path / "policy.safetensors")
        return tmp_path / "policy.safetensors"

    return save


def observations(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 3)).astype(np.float32)


class Obedient(Connector):
    def __call__(self, data, context):
        return data * np.float32([[task == "go"] for task in context.tasks])


def test_each_row_gets_its_task(saved):
    policy = load_policy(saved(connectors={"action": [{"target": f"{__name__}:Obedient"}]}))
    assert policy(observations(2), task=["go", "wait"]).any(1).tolist() == [True, False]
    assert policy(observations(2), task="go").all()
    with pytest.raises(UsageError, match="1 tasks for 2"):
        policy(observations(2), task=["go"])


def test_it_shows_in_dir():
    assert {"load_policy", "load_results", "run", "UsageError"} <= set(dir(rollwright))


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_plays_as_one_policy_for_each_row_would_and_a_mask_restarts_only_its_rows(saved, kind):
    path = saved(**KINDS[kind])
    together, alone = load_policy(path), [load_policy(path) for _ in range(3)]
    together.reset(5)
    for row, policy in enumerate(alone):
        policy.reset(5 + row)
    for step, batch in enumerate(observations(6, 3)):
        if step == 3:
            together.reset(20, mask=[False, True, False])
            alone[1].reset(21)
        actions = together(batch, batch[:, 0])
        expected = [policy(row, row[0]) for policy, row in zip(alone, batch, strict=True)]
        np.testing.assert_allclose(actions, expected, rtol=1e-5, atol=1e-7)
        actions[:] = 99  # the caller's own array


def test_a_nested_batch_gives_a_column_for_each_leaf(saved):
    observation = spaces.Dict(cell=spaces.Discrete(4), arm=VECTOR)
    policy = load_policy(
        saved(observation=observation, action=spaces.Dict(move=WIDE, grip=spaces.Discrete(2)))
    )
    actions = policy({"cell": [0, 1, 2], "arm": observations(3)})
    assert (actions["move"].shape, actions["grip"].shape) == ((3, 2), (3,))
    assert policy({"cell": 2, "arm": observations(3)[2]})["move"].tolist() == actions["move"][2].tolist()
    with pytest.raises(ValueError, match="has 2 rows"):
        policy({"cell": [0, 1], "arm": observations(3)})


@pytest.mark.parametrize("kind", ["connectors", "lstm"])
def test_a_policy_that_remembers_refuses_another_batch_in_mid_episode(saved, kind):
    policy = load_policy(saved(**KINDS[kind]))
    first = policy(observations(2))
    assert (policy(observations(2), [0, 0]) != first).all()
    with pytest.raises(UsageError, match="remembers the episodes of 2 rows"):
        policy(observations(3))
    with pytest.raises(UsageError, match="2 bools"):
        policy.reset(mask=[0, 1])
    policy.reset()
    np.testing.assert_allclose(policy(observations(3))[:2], first, rtol=1e-5)


def test_samples_have_the_policys_distribution_and_follow_the_seed(saved):
    action = spaces.Tuple([WIDE, spaces.Discrete(4)])
    policy, same = load_policy(saved(MlpSpec(initial_std=0.5), action=action)), np.zeros((4000, 3))
    mean, _ = policy(same[0])

    def drawn(seed):
        policy.reset(seed)
        return policy(same, sample=True)

    moves, choices = drawn(1)
    np.testing.assert_allclose(moves.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(moves.std(0), 0.5, atol=0.03)
    np.testing.assert_allclose(np.bincount(choices) / 4000, 0.25, atol=0.03)
    assert (drawn(1)[0] == moves).all()
    assert (drawn(None)[0] != moves).any()
    assert policy(same[0])[0].tolist() == mean.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_copy_goes_on_as_the_original_does_without_the_file(saved, kind):
    policy = load_policy(path := saved(**KINDS[kind]))
    path.unlink()
    policy.reset(3)
    copies = [pickle.loads(pickle.dumps(policy))]
    for step, observation in enumerate(observations(5)):
        if step == 2:
            copies.append(pickle.loads(pickle.dumps(policy)))
        action = policy(observation, 1.0, sample=True).tolist()
        assert [copy(observation, 1.0, sample=True).tolist() for copy in copies] == [action] * len(copies)


def steady(observation):
    return np.float32([1, -1])


def test_a_correction_samples_within_its_limit_and_pickles_in_mid_episode(saved):
    start = Checkpoint.read(path := saved())
    sac = SacSpec(algorithm="sac", steps=1)
    for_foreign(
        CallableSpec(type="callable", target=f"{__name__}:steady"), start.config, sac, 0, False
    ).write(path)
    policy, limit = load_policy(path), Checkpoint.read(path).config.base.limit
    corrections = policy(observations(50), sample=True) - [1, -1]
    assert (corrections.std(0) > 0.01 * np.array(limit)).all() and (abs(corrections) <= limit).all()
    assert (pickle.loads(pickle.dumps(policy))(observations(50)) == policy(observations(50))).all()


@pytest.mark.slow
def test_a_torch_network_samples_too(saved):
    pytest.importorskip("torch")
    network = TorchSpec(
        type="torch", target="torch.nn:LazyLinear", kwargs={"out_features": 2}, initial_std=0.1
    )
    policy = pickle.loads(pickle.dumps(load_policy(saved(network))))
    policy.reset(0)
    np.testing.assert_allclose(policy(np.zeros((2000, 3)), sample=True).std(0), 0.1, atol=0.01)
