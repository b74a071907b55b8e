# CartPole without its velocities, which only a policy with memory can tell.
# The settings are RL Zoo's for a recurrent PPO. Needs the `train` extra.
name: memory
runs:
  lstm:
    env:
      id: CartPole-v1
      num_envs: 8
      wrappers: [{target: "rollwright.envs:SelectEntries", kwargs: {entries: [0, 2]}}]
    seeds: [1, 2, 3]
    policy: {memory: lstm, hidden: [64], activation: relu, initialization: uniform}
    train:
      steps: 100_000
      rollout_steps: 32
      batch_size: 256
      epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      learning_rate: 1e-3
      anneal: true
      normalize_observations: true
      normalize_rewards: true
    evaluate: {episodes: 100}
    gate: {lower_thresholds: {reward: 475}}
