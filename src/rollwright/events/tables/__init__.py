"""Logs in CSV or JSON lines."""
