"""PPO and its checkpoints."""
