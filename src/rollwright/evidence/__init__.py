"""Intervals and sequential tests: how sure a measured number is."""
