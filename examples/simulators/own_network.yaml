name: own-network
runs:
  residual:
    env: {id: CartPole-v1, num_envs: 8}
    policy: {type: torch, target: "networks:Residual", kwargs: {width: 32}}
    train: {steps: 8192, rollout_steps: 32, batch_size: 128, epochs: 4, learning_rate: 2e-3, gamma: 0.98}
    evaluate: {episodes: 8}
