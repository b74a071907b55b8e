"""Gather numbers between reports, and hand them to writers."""

from rollwright.stats.console import ConsoleWriter
from rollwright.stats.gauges import GaugeWriter
from rollwright.stats.json_lines import JsonLinesWriter
from rollwright.stats.reporter import StatsReporter, StatsWriter
from rollwright.stats.summary import Aggregation, StatsSummary
from rollwright.stats.tensorboard import TensorBoardWriter

__all__ = [
    "Aggregation",
    "ConsoleWriter",
    "GaugeWriter",
    "JsonLinesWriter",
    "StatsReporter",
    "StatsSummary",
    "StatsWriter",
    "TensorBoardWriter",
]
