"""Stateful transforms between env, policy and learner. Subclass `Connector` to write your own."""

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.context import Context

__all__ = ["Connector", "Context", "EnvSpaces"]
