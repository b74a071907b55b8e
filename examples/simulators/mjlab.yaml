# mjlab's cart-pole, on a GPU if there is one. Needs `pip install mjlab`.
name: mjlab
shared:
  env:
    id: Mjlab-Cartpole-Balance
    num_envs: 64
    kwargs: {episode_length_s: 5} # keys of the task's config
  evaluate: {episodes: 64}
runs:
  untrained:
    policy: {type: mlp, activation: elu}
  ppo:
    policy: {type: mlp, activation: elu, initial_std: 0.5}
    train: {steps: 65_536, rollout_steps: 32, batch_size: 512, epochs: 5, learning_rate: 1e-3, gamma: 0.97}
