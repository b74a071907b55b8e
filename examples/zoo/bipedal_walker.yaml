# RL Zoo's PPO settings. The gate is 90% of its 287.939.
# Needs: pip install box2d pygame-ce
name: zoo-bipedal-walker
runs:
  ppo:
    env: {id: BipedalWalker-v3, num_envs: 32}
    seeds: [1, 2, 3]
    train:
      steps: 5_000_000
      rollout_steps: 2048
      batch_size: 64
      epochs: 10
      gamma: 0.999
      gae_lambda: 0.95
      learning_rate: 3e-4
      clip_range: 0.18
      normalize_observations: true
      normalize_rewards: true
    evaluate: {episodes: 100}
    gate: {lower_thresholds: {reward: 259.15}}
