# PPO on three MuJoCo tasks, one million steps each. Needs the `sim` extra.
# The bounds are 90% of CleanRL's published means for the same versions of the tasks.
name: mujoco
shared:
  seeds: [1, 2, 3]
  env: {num_envs: 8}
  policy: {type: mlp, initial_std: 0.5}
  train:
    steps: 1_000_000
    rollout_steps: 256
    batch_size: 128
    learning_rate: 5e-4
    anneal: true
    normalize_observations: true
    normalize_rewards: true
  evaluate: {episodes: 20}
runs:
  halfcheetah:
    env: {id: HalfCheetah-v4}
    gate: {lower_thresholds: {reward: 1299}}
  hopper:
    env: {id: Hopper-v4}
    gate: {lower_thresholds: {reward: 2145}}
  walker2d:
    env: {id: Walker2d-v4}
    gate: {lower_thresholds: {reward: 2060}}
