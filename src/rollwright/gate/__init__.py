"""Thresholds and verdicts, for our own runs and for any trainer's logs."""
