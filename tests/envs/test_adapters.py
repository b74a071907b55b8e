"""Every way to step envs must give the same, right, steps."""

import functools
import gc
import os
import random
import sys
import types
from contextlib import closing

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

from rollwright.envs import check_conformance
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.vector import adapt_vector_env
from rollwright.envs.interface import EnvWrapper
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.pool import WorkerError
from rollwright.envs.subprocess.workers import WorkerEnvs
from rollwright.errors import RollwrightError, UsageError
from rollwright.events import read_scalars
from rollwright.policies.saved import Checkpoint
from tests.spaces import assert_trees_equal
from tests.tasks import Counter, Echo, by_index, run

COUNTER = "tests.tasks:Counter"
ALL = np.ones(3, bool)


class Copying(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


def vector(kind, mode):
    if kind == "async":  # whose SAME_STEP workers overwrite a reused buffer where nobody can prevent it
        return AsyncVectorEnv([lambda: Copying(Counter())] * 3, autoreset_mode=mode)
    if kind == "piped":
        return AsyncVectorEnv([lambda: Copying(Counter())] * 3, shared_memory=False, autoreset_mode=mode)
    env = SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    return {"wrapped": VectorWrapper, "listed": DictInfoToList}.get(kind, lambda env: env)(env)


VECTORS = [
    {"target": f"{__name__}:vector", "kwargs": {"kind": kind, "mode": mode.value}}
    for kind in ("sync", "wrapped", "listed", "async", "piped")
    for mode in AutoresetMode
]
each_vector = pytest.mark.parametrize("env", VECTORS, ids=lambda env: "-".join(env["kwargs"].values()))


@each_vector
def test_a_vector_env_conforms(env):
    with closing(make_envs(EnvSpec(**env))) as envs:
        assert check_conformance(envs) == []


def test_a_native_vector_env_conforms():
    with closing(
        make_envs(EnvSpec(target="gymnasium:make_vec", kwargs={"id": "CartPole-v1", "num_envs": 3}))
    ) as envs:
        assert envs.late_starts
        assert check_conformance(envs) == []


@each_vector
def test_a_vector_env_shows_final_observations_and_no_fake_transition(env):
    with closing(make_envs(EnvSpec(**env))) as envs:
        envs.reset(ALL, [1, 2, 3])
        ticks = np.zeros(3)
        for _ in range(30):
            envs.send(np.zeros((3, 1), np.float32))
            step = envs.receive()
            ticks += step.ticks
            assert_trees_equal(step.observation[:, 1], ticks)
            assert_trees_equal(step.reward, ticks * step.ticks)
            if step.ended is not None:
                assert_trees_equal(step.ended, ticks == step.observation[:, 0])
                for slot in np.flatnonzero(step.ended):
                    assert step.infos[slot]["is_success"] == step.terminated[slot]
                ticks[step.ended] = 0
                envs.reset(step.ended)


@each_vector
def test_training_and_evaluation_on_a_vector_env_count_only_real_steps(env, tmp_path):
    train = {"steps": 90, "rollout_steps": 10, "epochs": 1, "normalize_observations": True}
    tally, folder = run(tmp_path, {"env": env, "train": train, "evaluate": {"episodes": 8}})
    assert Checkpoint.read(folder.checkpoint).state["observation.0.0.count"] == tally.steps
    assert read_scalars(tmp_path)["Rollout/Episode Length"].values.min() >= 1
    episodes = by_index(folder)
    assert [episode["index"] for episode in episodes] == list(range(8))
    for episode in episodes:
        assert episode["reward"] == sum(range(episode["length"] + 1))
        assert episode["success"] == (episode["length"] % 2 == 1)
        if episode["seed"] is not None:
            assert Counter().reset(seed=episode["seed"])[0][0] == episode["length"]


def test_workers_give_the_same_episodes_as_one_process(tmp_path):
    spec = {"policy": {"type": "random"}, "evaluate": {"episodes": 7}}
    env = {"target": "tests.tasks:Echo", "num_envs": 3, "chunk": 2}
    here = run(tmp_path / "a", {**spec, "env": env})[1]
    there = run(tmp_path / "b", {**spec, "env": {**env, "workers": 2}})[1]
    assert by_index(here) == by_index(there)
    assert [episode["length"] for episode in by_index(here)] == [5] * 7


def test_workers_conform_and_leave_no_process():
    before = psutil.Process().children()
    with closing(WorkerEnvs(EnvSpec(target=COUNTER, num_envs=3, workers=2))) as envs:
        assert check_conformance(envs) == []
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("fault", "timeout_s", "message"),
    [
        ("die", 300, "died: Killed"),
        pytest.param("hang", 3, "hangs", marks=pytest.mark.slow),
        ("raise", 300, "raised RuntimeError: the gripper"),
    ],
)
def test_a_broken_worker_is_named(fault, timeout_s, message):
    spec = EnvSpec(
        target=COUNTER, kwargs={"fault": fault, "at": 1}, num_envs=3, workers=1, worker_timeout_s=timeout_s
    )
    with closing(WorkerEnvs(spec)) as envs:
        envs.reset(ALL)
        envs.send(np.zeros((3, 1), np.float32))
        with pytest.raises(WorkerError, match=rf"env worker 0 \(pid \d+, envs 0 to 2\) {message}"):
            envs.receive()


def broken_async(fault, wrapped=False):
    env = AsyncVectorEnv([Counter, functools.partial(Counter, fault=fault, at=1), Counter])
    return VectorWrapper(env) if wrapped else env


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [("die", r"envs \[1\] died"), pytest.param("hang", r"1.*\] gave no answer", marks=pytest.mark.slow)],
)
def test_a_broken_worker_of_an_async_vector_env_is_named(fault, message, wrapped):
    spec = EnvSpec(
        target=f"{__name__}:broken_async", kwargs={"fault": fault, "wrapped": wrapped}, worker_timeout_s=5
    )
    with closing(make_envs(spec)) as envs:
        envs.reset(ALL)
        envs.send(np.zeros((3, 1), np.float32))
        with pytest.raises(RollwrightError, match=message):
            envs.receive()


@pytest.mark.filterwarnings("ignore:.*pending call")
@pytest.mark.parametrize("fault", ["die", pytest.param("hang", marks=pytest.mark.slow)])
def test_an_async_vector_env_closes_in_the_middle_of_a_step(fault):
    inner = broken_async(fault)
    envs = adapt_vector_env(inner, None, 300)
    envs.reset(ALL)
    inner.step_async(np.zeros((3, 1), np.float32))
    envs.close()
    for process in inner.processes:
        process.join()
    assert inner.closed


def test_a_reset_cancels_the_autoreset_that_a_piped_worker_still_owes():
    with closing(adapt_vector_env(vector("piped", "NextStep"), None, 300)) as envs:
        for _ in range(5):
            envs.reset(ALL, [1, 2, 3])
            envs.send(np.zeros((3, 1), np.float32))
            step = envs.receive()
            assert step.reward.tolist() == [1, 1, 1]
            while step.ended is None:
                step = envs.receive()


class Noting(Counter):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def step(self, action):
        return *super().step(action)[:4], {"episode_notes": {"note": self.note}}


def test_a_vector_info_keeps_a_fraction_that_follows_an_int():
    inner = VectorWrapper(SyncVectorEnv([functools.partial(Noting, note) for note in (0, 0.7, 1)]))
    envs = adapt_vector_env(inner, None, 300)
    envs.reset(ALL)
    envs.send(np.zeros((3, 1), np.float32))
    assert [info["episode_notes"]["note"] for info in envs.receive().infos] == [0, 0.7, 1]


class Closable(Counter):
    closes = 0

    def close(self):
        self.closes += 1


def test_the_envs_of_a_sync_vector_env_outlive_it(monkeypatch):
    monkeypatch.setattr(SyncVectorEnv, "__del__", SyncVectorEnv.close, raising=False)  # as in Gymnasium 1.2
    env = Closable()
    envs = adapt_vector_env(SyncVectorEnv([lambda: env]), None, 300)
    gc.collect()
    assert env.closes == 0
    envs.close()
    assert env.closes == 1


class Wordy(Counter):
    """Draws from the global generators, has an info too large for a socket, and notes that it was closed."""

    def __init__(self, closed):
        super().__init__()
        self.closed = closed

    def step(self, action):
        observation, _, *ending, _ = super().step(action)
        info = {"large": np.zeros(2**20), "names": np.array(["a", "b"])}
        return observation, random.random() + np.random.random(), *ending, info

    def close(self):
        open(self.closed, "w").close()


def test_a_worker_follows_the_runs_seed_and_closes_its_env_in_the_middle_of_a_reply(tmp_path):
    rewards = []
    for closed in (tmp_path / "a", tmp_path / "b"):
        with closing(
            WorkerEnvs(EnvSpec(target=f"{__name__}:Wordy", kwargs={"closed": str(closed)}, workers=1))
        ) as envs:
            envs.reset(ALL[:1], [0])
            envs.send(np.zeros((1, 1), np.float32))
            step = envs.receive()
            rewards.append(step.reward[0])
            assert step.infos[0]["names"] == ["a", "b"]
            envs.send(np.zeros((1, 1), np.float32))
        assert closed.exists()
    assert rewards[0] == rewards[1]


class Machine(Counter):
    hardware = True

    def reset(self, **_):
        raise AssertionError("it moved")


class Unmarked(Machine):
    hardware = False


class Plain:
    metadata, render_mode = Counter.metadata, None

    def __init__(self, env):
        self.env, self.reset, self.step, self.close = env, env.reset, env.step, env.close
        self.observation_space, self.action_space = env.observation_space, env.action_space


def marked(env):
    env.hardware = True
    return env


def simulator(make=Machine):
    env = make()
    env.num_envs, env.device = 1, "cpu"
    env.single_observation_space, env.single_action_space = env.observation_space, env.action_space
    return env


MACHINES = {
    "bare": Machine,
    "wrapped": lambda: gymnasium.Wrapper(Machine()),
    "marked wrapper": lambda: marked(gymnasium.Wrapper(Unmarked())),
    "marked inner wrapper": lambda: gymnasium.Wrapper(marked(gymnasium.Wrapper(Unmarked()))),
    "wrapper of no Gymnasium class": lambda: Plain(Machine()),
    "batched wrapper": lambda: type("Real", (EnvWrapper,), {"hardware": True})(LocalEnvs(Unmarked, 1)),
    "sync": lambda: SyncVectorEnv([Machine]),
    "marked sync": lambda: marked(SyncVectorEnv([Unmarked])),
}
SELF_MOVING = {
    "wrapped sync": lambda: VectorWrapper(SyncVectorEnv([Machine])),
    "async": lambda: AsyncVectorEnv([Unmarked, Machine]),
    "wrapped async": lambda: VectorWrapper(AsyncVectorEnv([MACHINES["marked inner wrapper"]])),
    "native": lambda: marked(gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point")),
    "simulator": simulator,
}


def machine(kind):
    return (MACHINES | SELF_MOVING)[kind]()


@pytest.mark.parametrize("kind", MACHINES)
def test_an_env_that_says_it_is_hardware_gets_no_random_action(kind, tmp_path):
    env = {"target": f"{__name__}:machine", "kwargs": {"kind": kind}}
    spec = {"env": env, "policy": {"type": "random"}, "evaluate": {}}
    with pytest.raises(UsageError, match="allow_untrained"):
        run(tmp_path, spec)
    with pytest.raises(UsageError, match="never runs on hardware"):
        check_conformance(make_envs(EnvSpec(**spec["env"])))


@pytest.mark.parametrize("kind", SELF_MOVING)
def test_hardware_is_refused_in_an_env_that_resets_by_itself(kind):
    with pytest.raises(UsageError, match="real machine"):
        make_envs(EnvSpec(target=f"{__name__}:machine", kwargs={"kind": kind}))


@pytest.mark.parametrize(("make", "cause"), [(Machine, "real machine"), (Unmarked, r"torch .*\[train\]")])
def test_without_torch_a_simulator_is_refused_in_one_line_and_closed(make, cause, monkeypatch):
    env, closed = simulator(make), []
    env.close = lambda: closed.append(True)
    monkeypatch.setitem(sys.modules, "made", types.SimpleNamespace(env=lambda: env))
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "rollwright.envs.gpu.tensors", raising=False)
    with pytest.raises(UsageError, match=cause):
        make_envs(EnvSpec(target="made:env"))
    assert closed == [True]


@pytest.mark.parametrize(
    ("makers", "doubt"), [([Counter, Machine], "only some have"), ([lambda: Plain(Machine())], "failed with")]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_async_env_that_may_be_hardware_is_refused_and_leaves_no_worker(makers, doubt):
    env = AsyncVectorEnv(makers)
    with pytest.raises(UsageError, match=f"can't tell .* {doubt} .*`workers`"):
        adapt_vector_env(env, None, 60)
    assert not any(process.is_alive() for process in env.processes)


def test_an_async_env_that_says_it_is_no_hardware_is_taken():
    simulated = type("Simulated", (Counter,), {"hardware": False})
    with closing(adapt_vector_env(AsyncVectorEnv([simulated]), None, 60)) as env:
        assert env.reset(np.ones(1, bool), [0]).shape == (1, 2)


def test_hardware_is_refused_in_a_worker():
    with pytest.raises(UsageError, match="real machine"):
        WorkerEnvs(EnvSpec(target=f"{__name__}:Machine", workers=1))


def test_only_names_and_a_rate_make_a_signature():
    game, arm = Counter(), Counter()
    game.units, game.joint_names, game.control_hz = [object()], lambda: [], float("nan")
    arm.units, arm.joint_names, arm.control_hz = ("rad",), np.array(["elbow"]), np.float32(30)
    assert LocalEnvs(lambda: game, 1).signature == {}
    assert LocalEnvs(lambda: arm, 1).signature == {
        "joint_names": ["elbow"],
        "units": ["rad"],
        "control_hz": 30,
    }


def test_one_env_in_two_wrappers_is_refused():
    env = Counter()
    with pytest.raises(UsageError, match="same object twice"):
        LocalEnvs(lambda: Copying(env), 2)


@pytest.mark.parametrize("chunk", [None, 2])
@pytest.mark.parametrize("result", [None, (np.zeros(2), 0, False, {}), (np.zeros(2), 0, True, False, None)])
def test_a_step_of_the_wrong_form_gets_a_clear_error(result, chunk):
    spaces = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}
    env = types.SimpleNamespace(**spaces, reset=Counter().reset, step=lambda action: result)
    envs = LocalEnvs(lambda: env, 1, chunk)
    envs.reset(ALL[:1])
    envs.send(envs.action_space.sample()[None])
    with pytest.raises(UsageError, match="step must return"):
        envs.receive()


class Scaling(Counter):
    def step(self, action):
        action *= 100
        return super().step(action)


def test_an_env_that_writes_to_its_action_leaves_the_callers_as_it_was():
    envs, actions = LocalEnvs(Scaling, 3), np.ones((3, 1), np.float32)
    envs.reset(ALL)
    envs.send(actions)
    envs.receive()
    assert (actions == 1).all()


def test_a_chunk_sums_its_rewards_and_stops_with_the_episode():
    envs = LocalEnvs(Counter, 1, chunk=4)
    envs.request_frames("", 3)
    seed = next(seed for seed in range(99) if Counter().reset(seed=seed)[0][0] == 6)
    envs.reset(ALL[:1], [seed])
    steps = []
    for _ in range(2):
        envs.send(np.zeros((1, 4, 1), np.float32))
        steps.append(envs.receive())
    assert [(s.reward[0], s.ticks[0], s.observation[0, 1], s.truncated[0]) for s in steps] == [
        (10, 4, 4, 0),
        (11, 2, 6, 1),
    ]
    assert [frame[1] for frame in steps[0].infos[0]["frames"][""]] == [3, 4]


class IgnoresSeed(Counter):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation + np.float32([int.from_bytes(os.urandom(2)) / 2**17, 0]), info


class ReusesArrays(EnvWrapper):
    rewards = np.zeros(3)

    def receive(self):
        step = self.env.receive()
        self.rewards[:] = step.reward
        step.reward = self.rewards
        return step


class RestartsByItself(EnvWrapper):
    def receive(self):
        step = self.env.receive()
        if step.ended is not None:
            self.env.reset(step.ended)
        return step


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LocalEnvs(IgnoresSeed, 3), "seedable: false"),
        (lambda: ReusesArrays(LocalEnvs(Counter, 3)), "changed the arrays"),
        (lambda: RestartsByItself(LocalEnvs(Counter, 3)), "whose episode has ended"),
        (lambda: LocalEnvs(lambda: Counter(fault="nan reward", at=3), 3), "reward of env 0 is NaN"),
    ],
)
def test_the_conformance_check_catches_a_breach(make, message):
    with pytest.raises(UsageError, match=message):
        check_conformance(make())


def test_nested_envs_conform():
    assert check_conformance(LocalEnvs(Echo, 2)) == []


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ({"id": "CartPol-v1"}, ("env", "id"), "Did you mean: `CartPole`"),
        ({"id": "CartPole-v1", "kwargs": {"g": 1}}, ("env", "kwargs"), "kwargs don't fit"),
        ({"target": "tests.tasks:Countr"}, ("env", "target"), "did you mean 'Counter'"),
        ({"target": COUNTER, "kwargs": {"g": 1}}, ("env", "kwargs"), "kwargs don't fit"),
        ({"target": "builtins:dict"}, ("env",), "expected a Gymnasium env"),
        ({"target": "builtins:dict", "max_episode_steps": 5}, ("env",), "needs a gymnasium.Env"),
        ({"target": "nowhere:Env", "workers": 1}, ("env", "target"), "no module 'nowhere'"),
    ],
)
def test_a_wrong_env_is_the_files_fault(env, keys, message, tmp_path):
    with pytest.raises(UsageError, match=message) as raised:
        run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {}})
    assert raised.value.keys == keys
