"""One batched env interface and its adapters. An adapter of your own must pass `check_conformance`."""

from rollwright.envs.conformance import check_conformance
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.envs.wrappers import SelectEntries

__all__ = ["BatchedEnv", "SelectEntries", "Step", "check_conformance"]
