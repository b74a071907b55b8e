# The start of learning mjlab's cart-pole swing-up, small enough for a CPU. Needs `pip install mjlab`.
name: mjlab
shared:
  env:
    id: Mjlab-Cartpole-Swingup
    num_envs: 64
    kwargs: {episode_length_s: 3} # keys of the task's config
  evaluate: {episodes: 64}
runs:
  untrained:
    policy: {type: mlp, activation: elu}
  ppo:
    policy: {type: mlp, activation: elu}
    train: {steps: 30_720, rollout_steps: 20, batch_size: 256, epochs: 5, learning_rate: 0.002, gamma: 0.95}
