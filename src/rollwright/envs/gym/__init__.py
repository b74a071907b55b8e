"""Gymnasium envs and vector envs, stepped in this process."""
