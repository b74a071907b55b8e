# PPO on Acrobot and Pendulum, tuned.
name: classic-control
shared:
  seeds: [1, 2, 3]
  evaluate: {episodes: 100}
runs:
  acrobot:
    env: {id: Acrobot-v1, num_envs: 16}
    train:
      steps: 200_000
      rollout_steps: 128
      batch_size: 256
      epochs: 6
      gae_lambda: 0.94
      learning_rate: 1e-3
      anneal: true
      normalize_observations: true
      normalize_rewards: true
    gate: {lower_thresholds: {reward: -100}}
  pendulum:
    env: {id: Pendulum-v1, num_envs: 16}
    train:
      steps: 200_000
      rollout_steps: 200
      batch_size: 128
      gamma: 0.98
      gae_lambda: 0.9
      learning_rate: 2e-3
      anneal: true
      normalize_rewards: true
    gate: {lower_thresholds: {reward: -200}}
