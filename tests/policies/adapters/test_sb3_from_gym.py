"""Files of Stable-Baselines3 1.x. Today's models are stored again in its way, and there is no `gym`."""

import base64
import copyreg
import io
import json
import pickle
import sys
import types
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.errors import UsageError
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.sb3.spec import Sb3Spec
from tests.policies.adapters.test_sb3 import CAMERA, TORQUE, VECTOR, Noise, save, vectorised
from tests.policies.playing import context

pytestmark = pytest.mark.slow


def gym_pickle(value, shape_key):
    """With each space as gym's: `shape` became `_shape` in 0.21, and gym had its own generator soon after."""
    with pytest.MonkeyPatch.context() as patch:

        def old_class(module, name):
            if module not in sys.modules:
                patch.setitem(sys.modules, module, types.ModuleType(module))
            return vars(sys.modules[module]).setdefault(name, type(name, (), {"__module__": module}))

        class Pickler(pickle.Pickler):
            def reducer_override(self, space):
                if not isinstance(space, spaces.Space):
                    return NotImplemented
                name = type(space).__name__
                state = {
                    key: vars(space)[key]
                    for key in ("low", "high", "n", "nvec", "dtype")
                    if key in vars(space)
                }
                state |= {shape_key: space.shape, "_np_random": np.random.RandomState(0)}
                if shape_key == "_shape":
                    state["_np_random"] = old_class("gym.utils.seeding", "RandomNumberGenerator")()
                if name == "Dict":
                    state["spaces"] = OrderedDict(space.spaces)
                old = old_class(f"gym.spaces.{name.lower()}", name)
                return copyreg._reconstructor, (old, object, None), state

        patch.setitem(sys.modules, "gym", types.ModuleType("gym"))
        file = io.BytesIO()
        Pickler(file).dump(value)
        return file.getvalue()


def store_as_of_old(model, folder, shape_key="shape", rename=lambda name: name, **options):
    import torch

    keys = save(model, folder)
    with zipfile.ZipFile(folder / "model.zip") as archive:
        data = json.loads(archive.read("data"))
    for key in ("observation_space", "action_space"):
        pickled = gym_pickle(getattr(model, key), shape_key)
        data[key] = {":serialized:": base64.b64encode(pickled).decode()}
    if options:
        data["policy_kwargs"] = options
    weights = model.policy.state_dict()
    file = io.BytesIO()
    torch.save({rename(name): weights[name] for name in weights if not name.startswith(("pi_", "vf_"))}, file)
    with zipfile.ZipFile(folder / "model.zip", "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", file.getvalue())
    if "vec_normalize" in keys:
        (folder / keys["vec_normalize"]).write_bytes(gym_pickle(model.get_vec_normalize_env(), shape_key))
    return Sb3Spec(**keys)


def assert_acts_as(model, spec, env, folder):
    policy = make_adapter(spec, env.observation_space, env.action_space, folder)
    raw = Layout(env.observation_space, "observation").stack([env.reset(seed=n)[0] for n in range(9)])
    normalizer = model.get_vec_normalize_env()
    expected = model.predict(normalizer.normalize_obs(raw) if normalizer else raw, deterministic=True)[0]
    np.testing.assert_array_equal(policy.act(raw, context(9)), expected)


UNSORTED = spaces.Dict([("speed", VECTOR), ("angle", spaces.Box(-1, 1, (3,)))])


@pytest.mark.parametrize("shape_key", ["shape", "_shape"])
@pytest.mark.parametrize(
    ("network", "observation_space", "action_space", "wrappers"),
    [
        ("MlpPolicy", VECTOR, TORQUE, ["normalize"]),
        ("MlpPolicy", spaces.Discrete(5), spaces.Discrete(4), []),
        ("MlpPolicy", spaces.MultiBinary(3), spaces.MultiDiscrete([3, 4], np.int32), []),
        ("CnnPolicy", CAMERA, spaces.MultiBinary(3), []),
        ("MultiInputPolicy", UNSORTED, TORQUE, ["normalize"]),
    ],
    ids=["box", "discrete", "multi", "camera", "unsorted dict"],
)
def test_a_model_with_gyms_spaces_acts_as_it_did(
    tmp_path, shape_key, network, observation_space, action_space, wrappers
):
    from stable_baselines3 import A2C

    env = Noise(observation_space, action_space)
    model = A2C(network, vectorised(lambda: env, wrappers), seed=0).learn(10)
    assert_acts_as(model, store_as_of_old(model, tmp_path, shape_key), env, tmp_path)


def test_an_old_model_that_does_not_fit_is_still_refused(tmp_path):
    from stable_baselines3 import A2C

    spec = store_as_of_old(A2C("MlpPolicy", Noise(VECTOR, TORQUE)), tmp_path)
    with pytest.raises(UsageError, match="observations differ"):
        make_adapter(spec, TORQUE, TORQUE, tmp_path)
    with pytest.raises(UsageError, match="bounds differ"):
        make_adapter(spec, VECTOR, spaces.Box(-1, 1, (2,)), tmp_path)


@pytest.mark.parametrize(
    ("layers", "shared"), [([{"pi": [8, 6], "vf": [8, 6]}], 0), ([8, {"pi": [6], "vf": [6]}], 1), ([8, 6], 2)]
)
def test_layers_that_actor_and_critic_shared_are_the_actors(tmp_path, layers, shared):
    from stable_baselines3 import A2C

    def rename(name):
        if not name.startswith("mlp_extractor."):
            return name
        _, net, place, part = name.split(".")
        place = int(place)
        net, place = ("shared_net", place) if place < 2 * shared else (net, place - 2 * shared)
        return f"mlp_extractor.{net}.{place}.{part}"

    env = Noise(VECTOR, TORQUE)
    model = A2C("MlpPolicy", env, policy_kwargs={"net_arch": [8, 6]}, seed=0)
    model.policy.mlp_extractor.value_net = model.policy.mlp_extractor.policy_net
    assert_acts_as(model, store_as_of_old(model, tmp_path, rename=rename, net_arch=layers), env, tmp_path)


def test_a_linear_policy_of_ars_has_its_one_layer(tmp_path):
    from sb3_contrib import ARS

    env = Noise(VECTOR, TORQUE)
    model = ARS("LinearPolicy", env, zero_policy=False, seed=0)
    spec = store_as_of_old(model, tmp_path, rename=lambda name: name.replace(".0.", "."))
    assert_acts_as(model, spec, env, tmp_path)
