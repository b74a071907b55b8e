"""Soft actor-critic, with demonstrations and take-over."""
