"""Whether two stored specs mean the same run, though different releases may have written them."""

from __future__ import annotations

from typing import Any

# Under these keys the user chooses the names, so one name more is another run.
USERS_VALUES = frozenset({"kwargs", "keys", "inputs", "actions", "state"})
USERS_NAMES = frozenset({"lower_thresholds", "upper_thresholds"})  # what each name maps to is ours again


def same_spec(one: Any, other: Any, key: str = "") -> bool:
    """A key of ours that only one of them has was added between their releases, and is no difference."""
    if isinstance(one, dict) and isinstance(other, dict) and key not in USERS_VALUES:
        if key in USERS_NAMES:
            return one.keys() == other.keys() and all(same_spec(one[name], other[name]) for name in one)
        return all(same_spec(one[name], other[name], name) for name in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_spec, one, other))
    return bool(one == other)
