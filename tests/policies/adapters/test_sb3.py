"""Models that Stable-Baselines3 really trained, against what they do in Stable-Baselines3."""

import copy
import functools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.sb3.spec import Sb3Spec
from tests.policies.playing import REACH, Reach, assert_same_episodes, context, play, run

pytestmark = pytest.mark.slow


def vectorised(make, wrappers=(), count=1):
    from stable_baselines3.common import vec_env

    env = vec_env.DummyVecEnv([make] * count)
    for wrapper in wrappers:
        env = vec_env.VecFrameStack(env, 3) if wrapper == "stack" else vec_env.VecNormalize(env)
    return env


def save(model, folder):
    """Write the model's files, freeze its statistics, and return its policy keys."""
    model.save(folder / "model")
    if (normalizer := model.get_vec_normalize_env()) is None:
        return {"type": "sb3", "path": "model.zip"}
    normalizer.save(folder / "statistics.pkl")
    normalizer.training = normalizer.norm_reward = False
    return {"type": "sb3", "path": "model", "vec_normalize": "statistics.pkl"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    from stable_baselines3 import PPO

    folder = tmp_path_factory.mktemp("ppo")
    env = vectorised(Reach, ["normalize"], 8)
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=256, learning_rate=3e-3, gamma=0.9, seed=0)
    return folder, save(model.learn(4096), folder)


def test_a_trained_model_earns_here_what_it_earns_at_home(trained):
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecNormalize

    folder, policy = trained
    episodes = run(folder, {"sb3": {"env": REACH, "policy": policy, "evaluate": {"episodes": 20}}})["sb3"]

    model = PPO.load(folder / "model")
    env = VecNormalize.load(folder / "statistics.pkl", vectorised(lambda: Monitor(Reach())))
    env.training = False
    at_home = []
    for episode in episodes:
        env.seed(episode["seed"])
        (reward,), (length,) = evaluate_policy(model, env, 1, return_episode_rewards=True)
        at_home.append((reward, length))
    assert_same_episodes(episodes, at_home)
    standing = [play(Reach(), episode["seed"], lambda _: np.zeros(2))[0] for episode in episodes]
    assert np.mean([episode["reward"] for episode in episodes]) > np.mean(standing) / 2


class Noise(gymnasium.Env):
    """Random observations, in episodes of random length."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return (
            self.observation_space.sample(),
            self.np_random.normal(),
            self.np_random.random() < 0.3,
            False,
            {},
        )


VECTOR = spaces.Box(5, 9, (3,))
CAMERA = spaces.Box(0, 255, (36, 40, 3), np.uint8)
TORQUE = spaces.Box(-2, 3, (2,))
ON = {"n_steps": 8}
OFF = {"buffer_size": 64, "learning_starts": 8, "batch_size": 4, "policy_kwargs": {"net_arch": [16]}}
KINDS = {
    "a2c-multi-discrete": ("A2C", "MlpPolicy", ON, spaces.Discrete(5), spaces.MultiDiscrete([3, 4]), []),
    "a2c-sde": ("A2C", "MlpPolicy", {**ON, "use_sde": True}, VECTOR, TORQUE, ["normalize", "stack"]),
    "a2c-camera": ("A2C", "CnnPolicy", ON, CAMERA, TORQUE, ["stack"]),
    "a2c-dict": ("A2C", "MultiInputPolicy", ON, spaces.Dict(top=CAMERA, arm=VECTOR), TORQUE, ["stack"]),
    "sac": ("SAC", "MlpPolicy", {**OFF, "use_sde": True}, VECTOR, TORQUE, ["stack", "normalize"]),
    "td3-dict": ("TD3", "MultiInputPolicy", OFF, spaces.Dict(goal=VECTOR, arm=VECTOR), TORQUE, ["normalize"]),
    "dqn": ("DQN", "MlpPolicy", OFF, VECTOR, spaces.Discrete(6), ["normalize"]),
    "tqc": ("TQC", "MlpPolicy", OFF, VECTOR, TORQUE, []),
    "recurrent-ppo": (
        "RecurrentPPO",
        "MlpLstmPolicy",
        {**ON, "batch_size": 24, "n_epochs": 1},
        VECTOR,
        TORQUE,
        [],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_acts_as_it_does_behind_its_own_wrappers(tmp_path, kind):
    import sb3_contrib
    import stable_baselines3

    name, network, options, observation_space, action_space, wrappers = KINDS[kind]
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    env = vectorised(functools.partial(Noise, observation_space, action_space), wrappers, 3)
    model = algorithm(network, env, seed=0, **copy.deepcopy(options)).learn(24)
    keys = save(model, tmp_path) | {"frame_stack": 3 if "stack" in wrappers else 1}
    policy = make_adapter(Sb3Spec(**keys), observation_space, action_space, tmp_path)

    inner, layout = env.unwrapped, Layout(observation_space, "observation")
    observations, memory, starts = env.reset(), None, np.ones(3, bool)
    for _ in range(12):
        expected, memory = model.predict(observations, memory, starts, deterministic=True)
        raw = layout.conform(inner._obs_from_buf(), 3)
        np.testing.assert_array_equal(policy.act(raw, context(3, starts=np.flatnonzero(starts))), expected)
        observations, _, starts, _ = env.step(expected)


def test_isaac_labs_policy_group_and_unbounded_actions_fit(trained):
    folder, keys = trained
    groups = spaces.Dict(policy=Reach.observation_space, critic=VECTOR)
    grouped = make_adapter(Sb3Spec(**keys), groups, spaces.Box(-np.inf, np.inf, (2,)), folder)
    plain = make_adapter(Sb3Spec(**keys), Reach.observation_space, Reach.action_space, folder)
    state = np.float32([[110, 95]])
    actions = grouped.act({"policy": state, "critic": np.zeros((1, 3))}, context(1))
    np.testing.assert_array_equal(actions, plain.act(state, context(1)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vec_normalize": None}, "seems to have been trained with VecNormalize"),
        (
            {"observation_space": VECTOR},
            r"statistics.pkl .*\n  policy: float32\(2,\)\n  env:    float32\(3,\)",
        ),
        ({"observation_space": VECTOR, "vec_normalize": False}, r"model.zip .*\n  policy: float32\(2,\)"),
        ({"action_space": spaces.Discrete(2)}, r"policy: float32\(2,\)\n  env:    Discrete\(2\)"),
        ({"action_space": TORQUE}, "bounds differ"),
        ({"frame_stack": 2}, r"env:    float32\(4,\)"),
        ({"path": "statistics.pkl"}, "not a model"),
        ({"vec_normalize": "model.zip"}, "not a file that `VecNormalize.save` wrote"),
        ({"vec_normalize": "list.pkl"}, "holds a list"),
    ],
)
def test_a_misfit_or_a_forgotten_file_is_refused(trained, change, message):
    folder, keys = trained
    (folder / "list.pkl").write_bytes(pickle.dumps([]))
    keys = keys | change
    env = [keys.pop(name, getattr(Reach, name)) for name in ("observation_space", "action_space")]
    with pytest.raises(UsageError, match=message):
        make_adapter(Sb3Spec(**keys), *env, folder)


def test_a_model_that_needs_action_masks_is_not_played_without_them(tmp_path):
    from sb3_contrib import MaskablePPO

    keys = save(MaskablePPO("MlpPolicy", Noise(VECTOR, spaces.Discrete(3))), tmp_path)
    with pytest.raises(UsageError, match="needs action masks"):
        make_adapter(Sb3Spec(**keys), VECTOR, spaces.Discrete(3), tmp_path)


@pytest.mark.parametrize(
    "file", ["vecnormalize.pkl", "Pendulum-v1/vecnormalize.pkl"], ids=["beside", "RL Zoo"]
)
def test_an_off_policy_model_near_a_vec_normalize_file_is_not_played_without_a_word_on_it(tmp_path, file):
    from stable_baselines3 import SAC

    keys = save(SAC("MlpPolicy", Noise(VECTOR, TORQUE), buffer_size=8), tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    with pytest.raises(UsageError, match="trained with VecNormalize"):
        make_adapter(Sb3Spec(**keys), VECTOR, TORQUE, tmp_path)
    policy = make_adapter(Sb3Spec(**keys, vec_normalize=False), VECTOR, TORQUE, tmp_path)
    assert policy.act(np.float32([[5, 6, 7]]), context(1))[0] in TORQUE


def test_float_pictures_are_refused_for_a_model_of_uint8_ones_behind_vec_normalize(tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(vectorised(lambda: Noise(CAMERA, TORQUE)), norm_obs=False)
    spec = Sb3Spec(**save(A2C("CnnPolicy", env), tmp_path))
    assert make_adapter(spec, CAMERA, TORQUE, tmp_path).act(CAMERA.high[None], context(1))[0] in TORQUE
    with pytest.raises(UsageError, match=r"policy: uint8.*\n  env:    float32"):
        make_adapter(spec, spaces.Box(0, 1, CAMERA.shape), TORQUE, tmp_path)


def test_a_diverged_model_is_refused_and_does_not_always_choose_the_first_action(tmp_path):
    from stable_baselines3 import DQN

    model = DQN("MlpPolicy", Noise(VECTOR, spaces.Discrete(3)), buffer_size=8)
    next(model.q_net.parameters()).data.fill_(np.nan)
    with pytest.raises(UsageError, match="NaN"):
        make_adapter(Sb3Spec(**save(model, tmp_path)), VECTOR, spaces.Discrete(3), tmp_path)


def test_an_option_of_another_version_is_named(tmp_path):
    from stable_baselines3 import A2C

    model = A2C("MlpPolicy", Noise(VECTOR, TORQUE))
    model.policy_kwargs["sde_net_arch"] = None
    with pytest.raises(UsageError, match=r"another version.*sde_net_arch"):
        make_adapter(Sb3Spec(**save(model, tmp_path)), VECTOR, TORQUE, tmp_path)


@pytest.mark.parametrize("space", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([3], start=[-1])])
def test_choices_that_do_not_start_at_zero_are_played_as_in_training_and_never_outside_the_env(
    tmp_path, caplog, space
):
    from stable_baselines3 import A2C

    def choosing(index):
        model = A2C("MlpPolicy", Noise(VECTOR, space))
        model.policy.action_net.bias.data[index] = 9
        return make_adapter(Sb3Spec(**save(model, tmp_path)), VECTOR, space, tmp_path)

    assert choosing(1).act(VECTOR.low[None], context(1)).item() == 1
    assert "counts choices from 0" in caplog.text
    with pytest.raises(RollwrightError, match=r"chose \[?2.*start=\[?-1"):
        choosing(2).act(VECTOR.low[None], context(1))
