"""The rollout loop, what it tells its observers, and evaluation."""
