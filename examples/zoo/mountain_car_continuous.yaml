# RL Zoo's PPO settings. The gate is 90% of its 88.343.
# Unlike the Zoo, this judges the best of ten checkpoints, since updates from 8 steps never settle.
# Even so a seed can miss the gate: see docs/reference/porting.md.
name: zoo-mountain-car-continuous
runs:
  ppo:
    env: {id: MountainCarContinuous-v0}
    seeds: [1, 2, 3]
    # gSDE's deviation at a log_std_init of -3.29 is about exp(-3.29) * sqrt(64) / 3.
    policy: {initial_std: 0.1, initialization: uniform}
    train:
      steps: 20_000
      rollout_steps: 8
      batch_size: 256
      epochs: 10
      gamma: 0.9999
      gae_lambda: 0.9
      learning_rate: 7.77e-5
      clip_range: 0.1
      entropy_coef: 0.00429
      value_coef: 0.19
      max_grad_norm: 5
      noise_hold_steps: 8
      normalize_observations: true
      normalize_rewards: true
    evaluate: {episodes: 100, every: 2000, periodic_episodes: 5, checkpoint: best}
    gate: {lower_thresholds: {reward: 79.51}}
