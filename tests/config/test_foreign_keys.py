import inspect
import math
import re
from pathlib import Path
from typing import get_args

import pytest
import torch
from pydantic import BaseModel, ValidationError
from stable_baselines3 import PPO, SAC

from rollwright.config.document import ConfigError, parse_document
from rollwright.config.foreign_keys import COUNTERPARTS, HINTS
from rollwright.experiment.file.spec import RunSpec
from rollwright.learn.imitation.spec import ImitationSpec
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.spec import MlpSpec


def refusal(**keys):
    with pytest.raises(ValidationError) as error:
        RunSpec.model_validate({"env": {"id": "CartPole-v1"}, "train": {"steps": 1}, **keys})
    return str(error.value)


@pytest.mark.parametrize("key", ["n_steps", "num_steps", "nsteps", "num_steps_per_env"])
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_the_length_of_a_rollout_is_never_taken_for_the_budget(key, algorithm):
    message = refusal(train={"algorithm": algorithm, "steps": 1000, key: 8})
    assert "is train.rollout_steps here" in message
    assert "did you mean" not in message


def test_a_foreign_key_is_known_in_any_part_of_a_run():
    assert "'n_envs' is env.num_envs here" in refusal(n_envs=8)
    assert "'env_wrapper' is env.wrappers here" in refusal(env={"id": "a", "env_wrapper": "b"})
    assert "'net_arch' is policy.hidden here" in refusal(policy={"net_arch": [8]})
    assert "'target_kl' is train.max_kl here (multiply by 1.5)" in refusal(train={"steps": 1, "target_kl": 1})
    assert "rsl_rl's 'desired_kl' has no counterpart" in refusal(train={"steps": 1, "desired_kl": 1})


def test_a_seed_is_sent_to_the_runs_list_of_seeds():
    assert "'seed' is seeds here (a list" in refusal(train={"steps": 1, "seed": 1})
    assert "'seed' is seeds here (a list" in refusal(env={"id": "a", "seed": 1})


def test_the_keys_of_an_eval_callback_lead_to_ours():
    assert "is evaluate.every here (multiply" in refusal(evaluate={"eval_freq": 1000})
    assert "is evaluate.episodes here" in refusal(evaluate={"n_eval_episodes": 5})


@pytest.mark.parametrize("key", ["learning_rate", "clip_range"])
def test_a_schedule_of_rl_zoo_is_told_how_to_be_written(key):
    assert f"add final_{key}: 0" in refusal(train={"steps": 1, key: "lin_0.001"})


@pytest.mark.parametrize(
    "wrong", ["policy: MlpPolicy", "wrappers: [mine:Wrap]", "wrappers: gymnasium.wrappers.ClipAction"]
)
def test_a_bare_name_is_shown_an_example_that_is_valid(wrong):
    def read(line):
        text = f"train: {{steps: !!float 1e5}}\nenv:\n  id: a\n{'  ' * line.startswith('wrappers')}{line}"
        return parse_document(text, "f").validate(RunSpec)

    with pytest.raises(ConfigError) as error:
        read(wrong)
    (example,) = re.findall(r"write it as in `(.*)`", str(error.value))
    assert example.partition(":")[0] == wrong.partition(":")[0]
    assert read(example).train.steps == 100_000


def test_a_misspelling_of_our_own_key_is_still_corrected():
    assert "did you mean 'steps'?" in refusal(train={"step": 1})
    assert "did you mean 'epochs'?" in refusal(train={"steps": 1, "epoch": 1})


def test_the_table_names_only_keys_that_we_have():
    models = {"train": PpoSpec, "policy": MlpSpec}
    for path in (path for row in COUNTERPARTS for path in row.ours.split()):
        section, _, key = path.partition(".")
        model = models.get(section, RunSpec.model_fields[section].annotation)
        model = next(kind for kind in (model, *get_args(model)) if issubclass(kind, BaseModel))
        assert not key or key in model.model_fields, path


@pytest.mark.parametrize("spec", [PpoSpec, SacSpec, ImitationSpec])
def test_no_hint_advises_a_key_that_the_algorithm_lacks(spec):
    advised = re.findall(r"(?:is|and|counts) train\.(\w+)", " ".join(spec.foreign_keys.values()))
    assert advised and set(advised) <= spec.model_fields.keys()


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_each_setting_of_sb3_has_a_hint(algorithm):
    plumbing = {"policy", "env", "device", "verbose", "stats_window_size"}
    plumbing |= {"rollout_buffer_class", "rollout_buffer_kwargs", "_init_setup_model"}
    assert set(inspect.signature(algorithm).parameters) - plumbing <= HINTS.keys()


def test_the_hint_for_gsde_gives_about_its_first_deviation():
    assert "times about sqrt(last hidden width) / 3" in HINTS["log_std_init"]
    keys = {"log_std_init": -3, "ortho_init": False}
    policy = PPO("MlpPolicy", "MountainCarContinuous-v0", use_sde=True, policy_kwargs=keys, seed=0).policy
    normalized = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
    deviation = policy.get_distribution(normalized).distribution.stddev.mean().item()
    assert deviation == pytest.approx(math.exp(-3) * math.sqrt(64) / 3, rel=0.3)


def table():
    def cell(names):
        return ", ".join(f"`{name}`" for name in names.split())

    def line(row):
        note = f" ({row.note})" if row.note else ""
        return f"| {cell(row.sb3)} | {cell(row.rsl_rl)} | {cell(row.ours)}{note} |"

    def keeps_its_name(row):
        return not row.note and {row.sb3, row.rsl_rl} <= {"", row.ours.removeprefix("train.")}

    return "\n".join(line(row) for row in COUNTERPARTS if row.ours and not keeps_its_name(row))


def test_the_manual_has_the_same_table():
    page = (Path(__file__).parents[2] / "docs/reference/porting.md").read_text()
    assert f"|---|\n{table()}\n\n" in page, f"docs/reference/porting.md should have:\n{table()}"
