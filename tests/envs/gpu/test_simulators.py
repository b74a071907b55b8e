import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from rollwright import load_policy
from rollwright.data.finite import NumberError
from rollwright.envs.gpu.host import OnHost
from rollwright.envs.gpu.tensors import TensorEnvs
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.checks import check_run
from tests.simulator import EVERYTHING, Ticker, counted_waits
from tests.tasks import by_index, run, spied

TICKER = "tests.simulator:Ticker"
TRAIN = {"steps": 48, "rollout_steps": 12, "batch_size": 24, "epochs": 1}
ENDINGS = [{}, {"compute_final_obs": True}, {"auto_reset": False}]


def ticker(**kwargs):
    return {"target": TICKER, "kwargs": kwargs}


class TickPlus100(torch.nn.Module):
    """As a critic, it values an observation at its tick plus 100."""

    def __init__(self, outputs):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.full((outputs,), 100.0))

    def forward(self, observation):
        return observation[:, :1] + self.bias


def learned_columns(tmp_path, env, **more):
    """The first rollout's columns, as a training connector gets them."""
    policy = {"type": "torch", "target": f"{__name__}:TickPlus100"}
    return spied(tmp_path, {"env": env, "policy": policy, "train": TRAIN, **more})[0]


@pytest.mark.parametrize("settings", ENDINGS, ids=str)
def test_the_learner_gets_each_step_as_it_happened(tmp_path, settings):
    columns = learned_columns(tmp_path, ticker(**settings))

    lengths = torch.arange(4) + 2
    tick = torch.arange(12)[:, None] % lengths
    ended = tick + 1 == lengths
    assert torch.equal(columns["observation"], tick[..., None].float())  # and nothing of the critic's
    assert torch.equal(columns["critic_observation"], torch.stack([tick, lengths.expand(12, 4)], -1).float())
    assert torch.equal(columns["reward"], (tick + 1).double())
    assert torch.equal(columns["terminated"], ended & (lengths % 2 == 0))
    assert torch.equal(cut := columns["truncated"], ended & (lengths % 2 == 1))
    assert columns["action"]["continuous"].isfinite().all()
    assert torch.equal(columns["next_value"][~ended], tick[~ended] + 101.0)
    # A time-out is worth its final observation, or else the last one known; never the next episode's first.
    assert torch.equal(columns["next_value"][cut], tick[cut] + (101.0 if settings else 100.0))


def test_a_time_limit_that_belongs_to_the_task_is_not_bootstrapped(tmp_path):
    columns = learned_columns(tmp_path, ticker(is_finite_horizon=True))
    assert not columns["truncated"].any()
    assert columns["return"][2, 1] == 3


def test_stacked_frames_on_a_device_restart_with_each_episode(tmp_path):
    stack = {"observation": [{"type": "frame_stack", "frames": 3}]}
    frames = learned_columns(tmp_path, ticker(rich=True), policy={}, connectors=stack)["observation"][
        "camera_0"
    ]
    ticks = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0], [0, 0, 1]]
    assert frames[:6].dtype == torch.uint8
    assert (frames[:6][:, 2, :, 0, 0, 0] // 20).tolist() == ticks


@pytest.mark.parametrize("final", [False, True])
def test_more_steps_and_minibatches_wait_for_the_device_no_more_often(tmp_path, final):
    def waits(steps, epochs):
        train = {
            "steps": 8 * steps,
            "rollout_steps": steps,
            "batch_size": 12,
            "epochs": epochs,
            "anneal": True,
        }
        spec = {
            "env": ticker(rich=True, compute_final_obs=final),
            "connectors": EVERYTHING,
            "success": {"min_reward": 5},
            "train": {**train, "normalize_observations": True, "normalize_rewards": True},
        }
        with counted_waits() as counts:
            run(tmp_path / str(steps), spec)
        return counts

    assert waits(3, 1) == waits(9, 2)


def test_the_count_sees_each_way_of_waiting():
    x = torch.ones(3)
    ways = [x.sum().item, x.tolist, x.numpy, x.nonzero, lambda: bool(x[0]), lambda: x[x > 0]]
    for way in [*ways, lambda: np.asarray(x), lambda: torch.as_tensor(np.ones(3))]:
        with counted_waits() as counts:
            way()
        assert counts


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("policy nan", "at step 17: observation 'policy' of env 2 is NaN"),
        ("critic nan", "at step 17: observation 'critic' of env 2 is NaN"),
        ("policy inf", "at step 17: observation 'policy' of env 2 is infinite"),
        ("critic inf", "at step 17: observation 'critic' of env 2 is infinite"),
        ("reward nan", "at step 17: reward of env 2 is NaN"),
        ("reward -inf", "at step 17: reward of env 2 is infinite"),
    ],
)
def test_a_nan_on_the_device_ends_the_run_with_its_step_and_leaf(tmp_path, fault, message):
    with pytest.raises(NumberError) as raised:
        run(tmp_path, {"env": ticker(fault=fault, at=5), "train": TRAIN})
    assert str(raised.value) == message


def test_the_log_and_the_episodes_reach_the_stats(tmp_path):
    _, folder = run(tmp_path, {"env": ticker(), "train": {**TRAIN, "steps": 96}})
    stats = {tag: series.values.tolist() for tag, series in read_scalars(folder.path).items()}
    assert stats["Metrics/step"] == [6.5, 18.5]
    assert (stats["Episode/lengths"], stats["Episode/count"]) == ([3.5, 3.5], [3, 3])
    # 6, 4, 3 and 2 episodes of 2, 3, 4 and 5 ticks.
    assert stats["Rollout/Reward"][0] == pytest.approx((6 * 3 + 4 * 6 + 3 * 10 + 2 * 15) / 15)
    assert stats["Rollout/Success Rate"][0] == pytest.approx(9 / 15)


@pytest.mark.parametrize(
    ("rule", "successes"),
    [({"min_reward": 6}, [False, True, True, True]), ({"info": "late"}, [False, False, True, True])],
)
def test_a_success_rule_holds_in_training_and_in_evaluation(tmp_path, rule, successes):
    _, folder = run(tmp_path, {"env": ticker(), "success": rule, "train": TRAIN, "evaluate": {"episodes": 8}})
    rate = read_scalars(folder.path)["Rollout/Success Rate"].values[0]
    assert rate == pytest.approx(np.dot(successes, [6, 4, 3, 2]) / 15)
    assert [episode["success"] for episode in by_index(folder)] == successes * 2


def push(observation):
    assert isinstance(observation["policy"], np.ndarray)
    return np.float32([0.5])


@pytest.mark.parametrize("settings", ENDINGS, ids=str)
@pytest.mark.parametrize(
    "policy",
    [{"type": "random"}, {"type": "callable", "target": f"{__name__}:push"}, {"type": "mlp"}],
    ids=str,
)
def test_each_slot_plays_its_quota_so_short_episodes_gain_nothing(tmp_path, policy, settings):
    tally, folder = run(tmp_path, {"env": ticker(**settings), "policy": policy, "evaluate": {"episodes": 10}})
    played = [(e["length"], e["reward"], e["success"], e["truncated"], e["seed"]) for e in by_index(folder)]
    slots = [
        (2, 3, True, False, None),
        (3, 6, False, True, None),
        (4, 10, True, False, None),
        (5, 15, False, True, None),
    ]
    assert played == (slots * 3)[:10]
    assert tally.steps == 33


def test_a_slot_that_went_on_while_idle_is_never_passed_off_as_a_new_episode():
    env = OnHost(TensorEnvs(Ticker()))
    env.reset(np.ones(4, bool), [0, 1, 2, 3])
    for _ in range(3):
        env.send(np.zeros((4, 1), np.float32))
        env.receive()
    with pytest.raises(RuntimeError, match="only right after its episode"):
        env.reset(np.array([True, False, False, False]))


@pytest.mark.parametrize("overlap", [False, True])
def test_a_policy_learns_on_tensors_and_plays_in_numpy_without_the_critics_group(tmp_path, overlap):
    env, evaluate = {"target": "tests.simulator:Aim"}, {"episodes": 64}
    train = {
        "steps": 4096,
        "rollout_steps": 8,
        "batch_size": 128,
        "epochs": 4,
        "learning_rate": 3e-3,
        "gamma": 0.5,
    }
    before, _ = run(tmp_path / "before", {"env": env, "policy": {"type": "mlp"}, "evaluate": evaluate})
    after, folder = run(
        tmp_path / "after", {"env": env, "train": {**train, "overlap": overlap}, "evaluate": evaluate}
    )
    stored = {"type": "checkpoint", "path": str(folder.checkpoint)}
    again, _ = run(tmp_path / "again", {"env": env, "policy": stored, "evaluate": evaluate})

    assert after.intervals["reward"][0] > before.intervals["reward"][1] + 1
    assert again.metrics["reward"] == after.metrics["reward"]
    assert load_policy(folder.checkpoint)({"policy": np.float32([0.5, -0.5])}) == pytest.approx(
        [0.5, -0.5], abs=0.3
    )


def test_training_on_tensors_resumes(tmp_path):
    train = {**TRAIN, "normalize_observations": True, "normalize_rewards": True}
    spec = {"env": ticker(rich=True), "connectors": EVERYTHING, "train": train}
    run(tmp_path, spec)
    tally, folder = run(
        tmp_path, {**spec, "train": {**train, "steps": 96}, "evaluate": {"episodes": 4}}, resume=True
    )
    assert read_scalars(folder.path)["Steps/Learned"].values.tolist() == [48, 96]
    assert tally.metrics["reward"] == 8.5


def brightness(frames, instruction):
    return float(np.mean(frames[-1])) / 255


@pytest.mark.slow
def test_videos_and_reward_models_work_on_a_simulators_camera(tmp_path):
    spec = {"env": ticker(rich=True, compute_final_obs=True), "train": TRAIN, "evaluate": {"episodes": 4}}
    _, folder = run(tmp_path / "video", {**spec, "video": {"camera": "eye", "episodes": 4}})
    assert all((folder.path / episode["video"]).stat().st_size for episode in by_index(folder))

    reward = {"type": "progress", "camera": "eye", "scorer": f"{__name__}:brightness"}
    _, folder = run(tmp_path / "reward", {**spec, "task": "brighten", "reward": reward})
    returns = [episode["reward"] for episode in by_index(folder)]
    assert returns == sorted(set(returns)) and returns[-1] < 15


@pytest.mark.parametrize("settings", ENDINGS, ids=str)
def test_check_passes_a_simulator_and_knows_its_camera(settings):
    spec = {"env": ticker(rich=True, **settings), "train": TRAIN}
    lines = check_run(RunConfig(experiment="test", name="run", seed=0, spec=spec, source_dir="."))
    assert "eye: uint8(8, 8, 3)" in lines[0]
    assert lines[2:] == ["the env passes the conformance check", "the mlp policy fits"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": {"target": TICKER, "chunk": 2}}, "chunk can't be used with a GPU simulator"),
        ({"env": {"target": TICKER, "max_episode_steps": 2}}, "max_episode_steps can't be used"),
        ({"env": {"target": TICKER, "num_envs": 8}}, "a batched env of 4"),
        ({"env": {"id": "Isaac-Ant-v0"}}, "env.setup must start Isaac Lab"),
        ({"env": {"id": "Mjlab-Cartpole-Balance"}}, "pip install mjlab"),
        ({"train": {**TRAIN, "device": "abacus"}}, "torch can't use the device 'abacus'"),
        ({"train": {**TRAIN, "device": "cuda:99"}}, "torch can't use the device 'cuda:99'"),
        ({"train": {**TRAIN, "cuda_graph": True}}, "needs a CUDA device, and this run learns on cpu"),
    ],
)
def test_what_a_simulator_cant_do_is_refused(tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, {"env": ticker(), "train": TRAIN, **change})


def test_device_timing_says_so_when_it_measured_nothing(tmp_path):
    with pytest.warns(UserWarning, match="no device time was measured"):
        run(tmp_path, {"env": ticker(), "train": TRAIN, "device_timing": "nvtx"})


class IsaacTask(Ticker, gymnasium.Env):
    def __init__(self, cfg, render_mode=None, **kwargs):
        super().__init__(cfg.scene.num_envs, cfg.sim.device, **vars(cfg))
        IsaacTask.latest = self
        self.observation_space, self.action_space = self.single_observation_space, self.single_action_space

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.fixture
def isaac_task(monkeypatch):
    """Registered as Isaac Lab registers its tasks, with a stand-in for its config loader."""

    def parse_env_cfg(task_name, device="cuda:0", num_envs=None, use_fabric=None):
        scene, sim = (
            SimpleNamespace(num_envs=4096),
            SimpleNamespace(device=device, dt=0.01, gravity=(0, 0, -9)),
        )
        return SimpleNamespace(scene=scene, sim=sim, seed=None, compute_final_obs=False)

    monkeypatch.setitem(sys.modules, "isaaclab_tasks.utils", SimpleNamespace(parse_env_cfg=parse_env_cfg))
    gymnasium.register(
        "Isaac-Tick-v0", IsaacTask, disable_env_checker=True, kwargs={"env_cfg_entry_point": "a:B"}
    )
    yield lambda **kwargs: make_envs(
        EnvSpec(id="Isaac-Tick-v0", num_envs=3, kwargs={"device": "cpu", **kwargs}), 7
    )
    del gymnasium.registry["Isaac-Tick-v0"]


def test_an_isaac_lab_id_gets_its_config_with_the_runs_changes(isaac_task):
    env = isaac_task(compute_final_obs=True, sim={"gravity": [0, 0, -1]})
    inner = IsaacTask.latest
    assert (env.num_envs, env.has_final_observations, env.fps) == (3, True, 50)
    assert (inner.cfg.seed, inner.cfg.sim.gravity, inner.cfg.sim.dt) == (7, (0, 0, -1), 0.01)
    env.close()
    env.close()
    assert inner.closed == 1


@pytest.mark.parametrize(
    ("sim", "message"), [({"gravty": 0}, "did you mean 'gravity'"), ({"dt": "fast"}, "expected a number")]
)
def test_a_wrong_change_to_a_tasks_config_is_refused_at_its_key(isaac_task, sim, message):
    with pytest.raises(UsageError, match=message) as raised:
        isaac_task(sim=sim)
    assert raised.value.keys == ("env", "kwargs", "sim", *sim)


@pytest.fixture
def isaac_lab_3(monkeypatch, tmp_path):
    """A stand-in with the calls of release 3.0.0. Gives the launches that are open."""
    task, launches = "IsaacContrib-Velocity-Flat-AnymalC", []

    def resolve_task_config(task_name, agent_cfg_entry_point, play_mode=False, overrides=None):
        physics = dict(item.split("=") for item in overrides).get("physics", "newton_mjwarp")
        if physics not in ("newton_mjwarp", "ovphysx"):
            raise ValueError(f"Unknown preset(s): {physics}")
        sim = SimpleNamespace(physics=physics, dt=0.01)
        trainer = SimpleNamespace(obs_groups={"actor": ["policy"], "critic": ["policy", "critic"]})
        return SimpleNamespace(scene=SimpleNamespace(), sim=sim), trainer

    def parse_env_cfg(task_name, device=None, num_envs=None, use_fabric=None, overrides=()):
        settings, _ = resolve_task_config(task_name, None, overrides=overrides)
        settings.sim.device = device
        return settings

    @contextmanager
    def launch_simulation(cfg, launcher_args=None):
        launches.append((cfg.sim.physics, cfg.sim.dt, launcher_args["device"]))
        try:
            yield
        finally:
            launches.clear()

    def make(cfg, render_mode=None, **kwargs):
        assert launches, "the runtime must start first"
        env = IsaacTask(cfg)
        env.render_mode, env.render = render_mode, lambda: None
        return env

    entries = {"env_cfg_entry_point": "a:B", "rsl_rl_cfg_entry_point": "a:C"}
    app = SimpleNamespace(launch_simulation=launch_simulation)
    app.register = lambda: gymnasium.register(task, make, disable_env_checker=True, kwargs=entries)
    (tmp_path / "isaaclab_tasks.py").write_text("import sys\nsys.modules['isaaclab.app'].register()")
    monkeypatch.syspath_prepend(tmp_path)
    utils = SimpleNamespace(parse_env_cfg=parse_env_cfg, resolve_task_config=resolve_task_config)
    monkeypatch.setitem(sys.modules, "isaaclab.app", app)
    monkeypatch.setitem(sys.modules, "isaaclab_tasks.utils", utils)
    yield launches
    del gymnasium.registry[task], sys.modules["isaaclab_tasks"]


def anymal(task="IsaacContrib-Velocity-Flat-AnymalC", **kwargs):
    return {"id": task, "num_envs": 4, "kwargs": {"device": "cpu", **kwargs}}


def test_isaac_lab_3_starts_from_the_changed_config_with_no_setup(tmp_path, isaac_lab_3):
    env = anymal(overrides=["physics=ovphysx"], sim={"dt": 0.02})
    columns = spied(tmp_path / "run", {"env": env, "train": TRAIN})[0]
    assert isaac_lab_3 == [("ovphysx", 0.02, "cpu")]  # still open: closing Isaac Sim would end the process
    assert (columns["observation"].shape[-1], columns["critic_observation"].shape[-1]) == (1, 3)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (anymal("Isaac-Velocity-Flat-Anymal-C-v0"), "calls it 'IsaacContrib-Velocity-Flat-AnymalC'"),
        (anymal("IsaacContrib-Velocity-Flat-AnymlC"), "did you mean 'IsaacContrib-Velocity-Flat-AnymalC'"),
        (anymal(overrides="physics=ovphysx"), "a list such as"),
        (anymal(overrides=["physics=abacus"]), "Unknown preset"),
    ],
)
def test_an_old_id_or_a_wrong_preset_is_named_before_isaac_lab_starts(isaac_lab_3, env, message):
    with pytest.raises(UsageError, match=message):
        make_envs(EnvSpec(**env))
    assert not isaac_lab_3


def test_a_video_of_isaac_lab_3_is_sent_to_a_camera(tmp_path, isaac_lab_3):
    with pytest.raises(UsageError, match=r"record a camera of the observation with video\.camera"):
        run(tmp_path / "run", {"env": anymal(), "train": TRAIN, "evaluate": {}, "video": {"episodes": 1}})


class Managed(Ticker):
    """As a stock task: a mean success in its log, and each env's ending only in its termination terms."""

    def __init__(self, goal):
        super().__init__()
        terms = {goal: self._terminated, "time_out": self._timed_out}
        self.termination_manager = SimpleNamespace(active_terms=list(terms), get_term=terms.get)

    def step(self, action):
        return *super().step(action)[:4], {"log": {"Metrics/success_rate": 0.9}}


@pytest.mark.parametrize(
    ("goal", "rule", "successes"),
    [
        ("success", None, [True, False] * 2),
        ("fell", {"info": "termination/time_out"}, [False, True] * 2),
        ("fell", None, [None] * 4),
    ],
)
def test_a_termination_term_tells_success_and_a_logged_mean_does_not(tmp_path, caplog, goal, rule, successes):
    env = {"target": f"{__name__}:Managed", "kwargs": {"goal": goal}}
    _, folder = run(tmp_path, {"env": env, "success": rule, "train": TRAIN, "evaluate": {"episodes": 4}})
    assert [episode["success"] for episode in by_index(folder)] == successes
    assert caplog.text.count("Metrics/success_rate is a mean over envs") == (goal != "success")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "check"])
def test_setup_runs_once_a_process_and_before_torch_is_imported(tmp_path, request, command):
    (tmp_path / "app.py").write_text(
        "import os, sys\n\n"
        "def start():\n"
        f"    sys.path.append({str(request.config.rootpath)!r})\n"
        "    with open('starts', 'a') as file:\n"
        "        print(os.getpid(), 'torch' in sys.modules, file=file)\n"
    )
    (tmp_path / "experiment.yaml").write_text(
        f"name: app\nshared:\n  env: {{target: '{TICKER}', setup: 'app:start'}}\n  device_timing: true\n"
        f"runs:\n  one: {{train: {TRAIN}}}\n  two: {{policy: {{type: random}}, evaluate: {{episodes: 1}}}}\n"
    )
    subprocess.run([sys.executable, "-m", "rollwright", command, "experiment.yaml"], cwd=tmp_path, check=True)
    processes, loaded = zip(*map(str.split, (tmp_path / "starts").read_text().splitlines()), strict=True)
    assert set(loaded) == {"False"} and len(set(processes)) == len(processes)
