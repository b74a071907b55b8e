name: pixels
shared:
  env: {target: "networks:Catch", num_envs: 16}
  evaluate: {episodes: 100}
runs:
  untrained:
    policy: {type: mlp}
  ppo:
    train: {steps: 8192, rollout_steps: 16, batch_size: 64, epochs: 3, learning_rate: 1e-3, entropy_coef: 0.01}
