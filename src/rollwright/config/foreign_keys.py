"""What Stable-Baselines3 and rsl_rl call our keys. The hints and the manual's table both come from here."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Counterpart(NamedTuple):
    sb3: str
    """Names of Stable-Baselines3's PPO, sb3-contrib's and RL Zoo's, with spaces between them."""
    rsl_rl: str
    ours: str
    """Likewise, as paths in a run. Empty where we have none."""
    note: str = ""


COUNTERPARTS = (
    Counterpart("n_timesteps total_timesteps", "", "train.steps"),
    Counterpart("", "max_iterations", "train.steps", "multiply by rollout_steps and num_envs"),
    Counterpart("n_envs", "num_envs", "env.num_envs"),
    Counterpart("env_kwargs", "", "env.kwargs"),
    Counterpart("env_wrapper wrapper_class", "", "env.wrappers"),
    Counterpart("n_steps", "num_steps_per_env", "train.rollout_steps", "in PPO"),
    Counterpart("batch_size", "", "train.batch_size"),
    Counterpart("", "num_mini_batches", "train.batch_size", "divide rollout_steps times num_envs by it"),
    Counterpart("n_epochs", "num_learning_epochs", "train.epochs"),
    Counterpart("gamma", "gamma", "train.gamma"),
    Counterpart("gae_lambda", "lam", "train.gae_lambda"),
    Counterpart(
        "learning_rate", "learning_rate", "train.learning_rate", "for lin_ add final_learning_rate: 0"
    ),
    Counterpart("clip_range", "clip_param", "train.clip_range", "for lin_ add final_clip_range: 0"),
    Counterpart("ent_coef", "entropy_coef", "train.entropy_coef", "in PPO"),
    Counterpart("vf_coef", "value_loss_coef", "train.value_coef"),
    Counterpart("max_grad_norm", "max_grad_norm", "train.max_grad_norm"),
    Counterpart("target_kl", "", "train.max_kl", "multiply by 1.5"),
    Counterpart("normalize", "", "train.normalize_observations train.normalize_rewards"),
    Counterpart("norm_obs", "obs_normalization empirical_normalization", "train.normalize_observations"),
    Counterpart("norm_reward", "", "train.normalize_rewards"),
    Counterpart("use_sde sde_sample_freq", "", "train.noise_hold_steps", "sde_sample_freq, or else n_steps"),
    Counterpart("policy_kwargs", "", "policy"),
    Counterpart(
        "net_arch",
        "hidden_dims actor_hidden_dims critic_hidden_dims",
        "policy.hidden",
        "for actor and critic alike",
    ),
    Counterpart("activation_fn", "activation", "policy.activation"),
    Counterpart(
        "log_std_init",
        "",
        "policy.initial_std",
        "exp of it; under use_sde, times about sqrt(last hidden width) / 3",
    ),
    Counterpart("", "init_std init_noise_std", "policy.initial_std"),
    Counterpart("ortho_init", "", "policy.initialization", "false is uniform, which rsl_rl always uses"),
    Counterpart("", "rnn_type", "policy.memory", "SB3's MlpLstmPolicy is lstm"),
    Counterpart("lstm_hidden_size", "rnn_hidden_dim", "policy.memory_size", "theirs is 256 by default"),
    Counterpart("n_lstm_layers", "rnn_num_layers", "", "memory is one layer"),
    Counterpart("", "obs_groups", "policy.groups"),
    Counterpart("frame_stack", "", "connectors.observation", "list frame_stack"),
    Counterpart("", "clip_actions", "connectors.action", "list clip"),
    Counterpart("", "schedule desired_kl", "", "the rate doesn't adapt; try final_learning_rate and max_kl"),
    Counterpart("clip_range_vf", "use_clipped_value_loss", "", "the value loss is never clipped"),
    Counterpart(
        "normalize_advantage",
        "normalize_advantage_per_mini_batch",
        "",
        "advantages are always normalised in each minibatch",
    ),
)

_SAC_LACKS = {
    "target_entropy": "sac's noise is limited by train.exploration",
    "learning_starts": "sac waits for 1,000 ticks at most, and for none with train.data",
    "tau target_update_interval": "sac's target critics follow at a fixed rate",
    "use_sde_at_warmup": "sac has no gSDE",
    "buffer_size replay_buffer_class replay_buffer_kwargs optimize_memory_usage": (
        "sac keeps every tick, and draws from the latest million"
    ),
}
_OF_SAC = (
    Counterpart("gradient_steps train_freq", "", "train.updates_per_step", "gradient_steps / train_freq"),
    Counterpart("action_noise", "", "train.exploration"),
    *(Counterpart(names, "", "", reason) for names, reason in _SAC_LACKS.items()),
)
_OF_EVAL_CALLBACK = (
    Counterpart("n_eval_episodes", "", "evaluate.episodes"),
    Counterpart("eval_freq", "", "evaluate.every", "multiply an EvalCallback's by num_envs"),
    Counterpart("best_model_save_path", "", "evaluate.checkpoint", "set it to best"),
    Counterpart("deterministic", "", "", "an evaluation never explores"),
)
_OF_ANY_ALGORITHM = (
    Counterpart("seed", "", "seeds", "a list, beside the run's env and train"),
    Counterpart("tensorboard_log", "", "", "the curves always go to the output folder"),
)
EXAMPLES = {
    "policy": "policy: {type: mlp}",
    "wrappers": "wrappers: [{target: gymnasium.wrappers:ClipAction}]",
}
"""Of the keys that RL Zoo gives as a bare name, such as MlpPolicy."""
_BUDGETS = ("steps", "updates")


def _hint(library: str, name: str, row: Counterpart) -> str:
    ours = f"is {' and '.join(row.ours.split())} here" if row.ours else "has no counterpart here"
    return f"; {library}'s {name!r} {ours}" + (f" ({row.note})" if row.note else "")


_ROWS = {
    name: (library, row)
    for row in (*COUNTERPARTS, *_OF_SAC, *_OF_EVAL_CALLBACK, *_OF_ANY_ALGORITHM)
    for library, names in (("rsl_rl", row.rsl_rl), ("Stable-Baselines3", row.sb3))
    for name in names.split()
}
HINTS = {name: _hint(library, name, row) for name, (library, row) in _ROWS.items()}
"""By foreign name, the end of an error's sentence."""


def hints_under(algorithm: str, keys: Mapping[str, Collection[str]]) -> dict[str, str]:
    """`HINTS` for one algorithm's `train`, which never advise a key that it lacks. `keys` are each one's."""
    own, lacks = keys[algorithm], {}
    for key in {key for known in keys.values() for key in known if key not in own}:
        owners = " and ".join(name for name, known in keys.items() if key in known)
        lacks[key] = f"a key of {owners}, not of {algorithm}"
        if key in _BUDGETS:
            lacks[key] += f", which counts train.{next(name for name in _BUDGETS if name in own)}"
    hints = {}
    for name, (library, row) in _ROWS.items():
        usable = [path for path in row.ours.split() if path.removeprefix("train.") not in lacks]
        if usable or not row.ours:
            hints[name] = _hint(library, name, row._replace(ours=" ".join(usable)))
        else:
            key = row.ours.split()[0].removeprefix("train.")
            hints[name] = f"; {library}'s {name!r} is our {key!r}, {lacks[key]}"
    return hints | {key: f"; {key!r} is {text}" for key, text in lacks.items()}
