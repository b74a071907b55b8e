# RL Zoo's PPO settings. The gate is 90% of its 242.119, which it measured on LunarLander-v2.
# Needs: pip install box2d pygame-ce
name: zoo-lunar-lander
runs:
  ppo:
    env: {id: LunarLander-v3, num_envs: 16}
    seeds: [1, 2, 3]
    train:
      steps: 1_000_000
      rollout_steps: 1024
      batch_size: 64
      epochs: 4
      gamma: 0.999
      gae_lambda: 0.98
      entropy_coef: 0.01
    evaluate: {episodes: 100}
    gate: {lower_thresholds: {reward: 217.91}}
