"""Logs that the real libraries write now."""

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollwright.events import read_scalars

pytestmark = pytest.mark.slow


def best_8_by_tensorboard(folder, tag):
    values = [point.value for point in EventAccumulator(str(folder)).Reload().Scalars(tag)]
    return pytest.approx(np.mean(sorted(values)[-8:]), abs=1e-4)


def thresholds(iterations, reward):
    return f"m: {{'.*': {{max_iterations: {iterations}, lower_thresholds: {{reward: {reward}}}}}}}"


def test_stable_baselines3_passes_also_after_a_resume(gate):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, tensorboard_log="logs/sb3/cart")
    model.learn(64 * 6).learn(64 * 4, reset_num_timesteps=False)
    model.logger.close()
    assert read_scalars("logs/sb3/cart/PPO_1")["time/fps"].steps.tolist() == list(range(64, 641, 64))
    call = gate("logs", "--min", "episode_length=5", config=thresholds(10, 5))
    assert call.code == 0 and "stopped short" not in call.out
    assert call.kpi["sb3:cart"]["reward"] == best_8_by_tensorboard(
        "logs/sb3/cart/PPO_1", "rollout/ep_rew_mean"
    )
    assert gate("logs", "--min", "reward=501").code == 1


def test_rsl_rl_passes_and_its_iterations_are_counted(gate):
    from rsl_rl.runners import OnPolicyRunner

    from tests.policies.adapters.test_onnx_from_rsl_rl import RslEnv

    model = {"class_name": "MLPModel", "hidden_dims": [8]}
    settings = {
        "num_steps_per_env": 8,
        "save_interval": 1000,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "num_mini_batches": 1, "num_learning_epochs": 1},
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(model),
    }
    env = RslEnv(lambda: gymnasium.make("Pendulum-v1", max_episode_steps=20), 4)
    folder = "logs/rsl_rl/pendulum/2026-01-01_10-00-00"
    runner = OnPolicyRunner(env, settings, log_dir=folder)
    runner.learn(12)
    runner.logger.writer.close()
    call = gate("logs", "--min", "episode_length=20", config=thresholds(12, -400))
    assert call.code == 0 and "stopped short" not in call.out
    assert call.kpi["rsl_rl:pendulum"]["reward"] == best_8_by_tensorboard(folder, "Training/mean_reward")
    assert "12 of 13 iterations" in gate("logs", config=thresholds(13, -400)).out


@pytest.mark.parametrize("style", [{}, {"new_style": True}, {"new_style": True, "double_precision": True}])
def test_torchs_summary_writer_passes_with_all_that_it_writes_beside_scalars(gate, style):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("run") as writer:
        writer.add_text("hyperparameters", "|a|b|")
        for step in range(40):
            writer.add_scalar("charts/episodic_return", step / 2, step, **style)
            writer.add_histogram("weights", np.arange(step + 2), step)
            writer.add_image("camera", np.zeros((3, 8, 8)), step)
            writer.add_scalars("parts", {"a": 1, "b": 2}, step)
        writer.add_hparams({"lr": 0.1}, {"charts/episodic_return": 999})
    with SummaryWriter("run", purge_step=30) as writer:
        for step in range(30, 32):
            writer.add_scalar("charts/episodic_return", 20, step, **style)
    assert read_scalars("run")["charts/episodic_return"].values.tolist() == [*np.arange(30) / 2, 20, 20]
    call = gate("run", "--min", "reward=14", "--strict")
    assert (call.code, call.kpi["cleanrl:run"]["reward"]) == (0, (40 + sum(range(24, 30)) / 2) / 8)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_stable_baselines3s_tables_give_what_its_event_file_does(gate, tmp_path, algorithm):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure

    env = make_vec_env("CartPole-v1", 2, seed=0, monitor_dir="monitors")
    options = {"n_steps": 32, "n_epochs": 1} if algorithm == "PPO" else {}
    model = getattr(sb3, algorithm)("MlpPolicy", env, seed=0, **options)
    model.set_logger(configure("run", ["csv", "json", "tensorboard"]))
    model.learn(640, log_interval=2)
    model.logger.close()
    best = best_8_by_tensorboard("run", "rollout/ep_rew_mean")
    for path in ("run", "run/progress.csv", "run/progress.json"):
        call = gate(path, config=thresholds(10, 5))
        assert (call.code, call.kpi["sb3:run"]["reward"]) == (0, best) and "stopped short" not in call.out
    short = "11 of 20 iterations" in gate("run/progress.csv", config=thresholds(20, 5)).out
    assert short == (algorithm == "PPO")
    returns = np.concatenate(
        [np.loadtxt(f"monitors/{k}.monitor.csv", delimiter=",", skiprows=2)[:, 0] for k in (0, 1)]
    )
    job = gate("monitors", "--min", "reward=5", "--max-age", "1h", "--strict").kpi["sb3:monitors"]
    assert len(returns) < 100  # so the best hundred in a row are all of them
    assert (job["success"], job["reward"]) == (True, round(returns.mean(), 4))
