"""The rollout loop, and the two things that drive it: collection and evaluation."""
