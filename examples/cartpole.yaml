# PPO solves CartPole on three seeds, and the gate holds each to it.
name: cartpole
shared:
  env: {id: CartPole-v1, num_envs: 8}
runs:
  ppo:
    seeds: [1, 2, 3]
    train:
      steps: 100_000
      rollout_steps: 32
      batch_size: 256
      epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      learning_rate: 1e-3
      clip_range: 0.2
      anneal: true
      entropy_coef: 0.0
    evaluate: {episodes: 50}
    gate:
      lower_thresholds: {reward: 475}
      upper_thresholds: {duration: 300, timing/step/policy_inference.p99_ms: 5}
