"""A run's own keys over the shared ones."""

from __future__ import annotations

from rollwright.config.document import Document
from rollwright.policies.spec import MlpSpec

# Keys of which a section holds only one, and the keys that belong to that choice.
_CHOICES = {
    "env": (("id", "target", "remote"), ("kwargs", "seed_kwarg", "vector")),
    "policy": (("path", "run"), ()),
    "reward": (("model", "url", "scorer", "path"), ()),
    "success": (("info", "min_reward"), ("when",)),
    "planner": (("model", "url", "target"), ()),
}
_LOCAL_ENV_KEYS = ("num_envs", "workers", "max_episode_steps", "setup", "episode_statistics", "teleop")


def layered(top: Document, base: Document) -> Document:
    """Merge key by key, but inherit nothing that belongs to another kind of env, policy or model."""
    own, inherited = top.data, base.data
    for section, (choices, belongings) in _CHOICES.items():
        mine, theirs = (keys.get(section) if isinstance(keys, dict) else None for keys in (own, inherited))
        if not isinstance(mine, dict) or not isinstance(theirs, dict):
            continue
        chosen, before = ({key for key in choices if keys.get(key) is not None} for keys in (mine, theirs))
        dropped = [*before, *belongings] if chosen and before and chosen != before else []
        if section == "env" and chosen == {"remote"} and before != chosen:
            dropped += _LOCAL_ENV_KEYS
        # A shared policy without a `type` is an MLP's settings, or else keys for each run's own type.
        is_mlp = "type" not in theirs and theirs.keys() <= MlpSpec.model_fields.keys()
        if section == "policy" and is_mlp and mine.get("type", "mlp") != "mlp":
            dropped = list(theirs)
        base = base.with_value((section,), base.at(section).without(*dropped))
    return top.merged_over(base)
