# RL Zoo's PPO settings. The gate is 90% of its 0.964.
# The reward is rare, and a seed that seldom finds it early may never learn.
# Needs: pip install minigrid
name: zoo-minigrid-door-key
runs:
  ppo:
    env:
      id: "minigrid:MiniGrid-DoorKey-5x5-v0"
      num_envs: 8
      wrappers: [{target: "minigrid.wrappers:FlatObsWrapper"}]
    seeds: [1, 2, 3]
    train:
      steps: 100_000
      rollout_steps: 128
      batch_size: 64
      epochs: 10
      gamma: 0.99
      gae_lambda: 0.95
      learning_rate: 2.5e-4
      clip_range: 0.2
      normalize_observations: true
      normalize_rewards: true
    evaluate: {episodes: 100}
    gate: {lower_thresholds: {reward: 0.868}}
