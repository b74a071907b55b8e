from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rollwright.connectors import Connector, Context, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.layout import repeat_space
from rollwright.envs.gym.local import LocalEnvs
from rollwright.errors import UsageError
from rollwright.learn.data.episodes import read_episodes
from rollwright.learn.data.source import DataSource
from rollwright.learn.data.spec import DataSpec
from rollwright.learn.imitation.examples import Examples
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from tests.learn.demonstrations import Arm, Spot, demonstrate, imitate, reach
from tests.tasks import run

MOVES = {"type": "delta_to_absolute", "position": "position", "scale": 60}


class Double(Connector):
    def __call__(self, data, context):
        return 2 * data


class Invertible(Double):
    def invert(self, actions, context):
        return actions / 2


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A hand acts in the ticks 2 to 5."""
    return demonstrate(
        tmp_path_factory.mktemp("data"), Arm(), reach, 3, intervention=lambda _, tick: 2 <= tick < 6
    )


def examples_of(path, chunk, human_only=False, normalize=False, **connectors):
    """The examples, with the last episode held out; the episodes; and pipelines with their statistics."""
    env = EnvSpaces(
        Arm.observation_space, repeat_space(Arm.action_space, chunk) if chunk else Arm.action_space, chunk
    )
    config = PolicyConfig.for_env(env, {}, MlpSpec(), ConnectorsSpec.model_validate(connectors), normalize)
    with closing(LocalEnvs(Arm, 1)) as envs:
        episodes = read_episodes([DataSource(DataSpec(path=path), Path(path))], envs, None)
    used, fresh = config.pipelines(), config.pipelines()
    examples = Examples(used, normalize, human_only, Path(path))
    examples.read(episodes[:-1], episodes[-1:], new_statistics=True)
    fresh.set_state(used.get_state())
    return examples, episodes, fresh


@pytest.mark.parametrize("chunk", [None, 3])
@pytest.mark.parametrize(
    "action",
    [
        [MOVES],
        [{**MOVES, "cumulative": False}, {"type": "smooth", "alpha": 0.8}, {"type": "clip"}],
        [{"type": "smooth", "alpha": 0.8}, MOVES],
        [{"type": "rescale"}],
        [{"target": f"{__name__}:Invertible"}],
    ],
)
def test_a_policy_that_gave_the_targets_would_see_the_inputs_and_repeat_the_episode(path, chunk, action):
    observation = [
        {"type": "normalize"},
        {"type": "frame_stack", "frames": 2},
        {"type": "previous", "reward": False},
    ]
    examples, episodes, pipelines = examples_of(
        path, chunk, normalize=True, observation=observation, action=action
    )
    batch, recorded, ticks = examples.take(examples.validation), episodes[-1].actions(), chunk or 1
    env, context = Arm(), Context(np.ones(1, bool), [None], [None])
    seen = env.reset(seed=2)[0]
    for tick in range(0, 9, ticks):
        context.observation = {key: value[None] for key, value in seen.items()}
        inputs = pipelines.observation(context.observation, context)
        np.testing.assert_allclose(inputs[0], batch["inputs"][tick], atol=1e-3)
        given = batch["continuous"][tick].reshape(1, *pipelines.actions.shape)
        context.last_action, context.starts = pipelines.action(given, context), None
        for row, action in enumerate(context.last_action.reshape(ticks, 2)):
            np.testing.assert_allclose(action, recorded[tick + row], atol=1e-3)
            seen = env.step(action)[0]


def test_chunks_are_masked_past_the_episodes_end(path):
    examples, _, _ = examples_of(path, 3)
    rows = examples.take(examples.training)["continuous_mask"].sum(1) / 2
    assert rows.tolist() == ([3] * 9 + [2, 1]) * 2


def test_only_the_hands_ticks_can_be_learned(path):
    examples, episodes, _ = examples_of(path, 3, human_only=True)
    batch = examples.take(examples.validation)
    assert (batch["continuous_mask"].sum(1) / 2).tolist() == [3, 3, 2, 1]
    np.testing.assert_equal(batch["continuous"][:, :2], episodes[-1].actions()[2:6])


def test_statistics_come_from_the_training_rows_alone(path):
    examples, _, _ = examples_of(path, None, normalize=True)
    inputs = examples.take(examples.training)["inputs"]
    np.testing.assert_allclose([inputs.mean(0), inputs.std(0)], [[0] * 4, [1] * 4], atol=1e-3)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({**MOVES, "scale": 0.1}, "raise delta_to_absolute's scale"),
        ({"type": "clip", "low": -1, "high": 1}, "100% of the recorded actions lie beyond"),
        ({"target": f"{__name__}:Double"}, "invert"),
    ],
)
def test_actions_that_the_connectors_cannot_give_are_refused(path, action, message):
    with pytest.raises(UsageError, match=message):
        examples_of(path, 3, action=[action])


def test_a_leaf_that_the_policy_never_sees_needs_no_column(tmp_path, path):
    connectors = {"observation": [{"type": "select", "keys": ["position"]}]}
    data = {"path": path, "columns": {"goal": "observation.absent"}}
    assert run(tmp_path / "blind", imitate(data, connectors=connectors, updates=1))[0].steps == 1
    with pytest.raises(UsageError, match=r"no column observation\.absent"):
        run(tmp_path / "seeing", imitate(data))


@pytest.mark.slow
def test_a_frozen_encoder_sees_each_frame_once_and_must_stay_the_same(tmp_path, monkeypatch):
    import transformers

    from rollwright import load_policy
    from rollwright.policies.networks import pretrained

    def save(seed):
        transformers.set_seed(seed)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 56}
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path / "model")
        (tmp_path / "model/preprocessor_config.json").write_text('{"size": 56}')
        pretrained._load.cache_clear()

    save(0)
    env, calls, encode = Spot(), [], pretrained._Model.__call__
    monkeypatch.setattr(pretrained._Model, "__call__", lambda *given: calls.append(1) or encode(*given))
    data = demonstrate(tmp_path / "data", env, lambda _: [env.x], episodes=40)
    policy = {"type": "flow", "encoder": str(tmp_path / "model")}
    keys = imitate(data, {"target": "tests.learn.demonstrations:Spot"}, policy, 10, updates=200)
    tally, folder = run(tmp_path / "run", keys)
    assert tally.metrics["reward"] > -5  # -10 without looking
    assert len(calls) == 1 + 40 + 10  # the fingerprint, the data and the evaluation
    save(1)
    with pytest.raises(UsageError, match="no longer the model that this policy learned with"):
        load_policy(folder.path)
