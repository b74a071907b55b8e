# For Isaac Lab 3.0.0: its task config was loaded, and no simulator was run. Use the Python that has Isaac Lab.
name: isaac-lab
runs:
  anymal:
    env:
      id: Isaac-Velocity-Flat-AnymalD
      num_envs: 4096
      kwargs: {device: "cuda:0", overrides: [physics=newton_mjwarp]}
    policy: {type: mlp, hidden: [512, 256, 128], activation: elu}
    train:
      steps: 29_491_200 # 300 rollouts
      rollout_steps: 24
      batch_size: 24_576 # four minibatches
      epochs: 5
      learning_rate: 1e-3
      anneal: true
      entropy_coef: 0.005
      value_coef: 1
      max_grad_norm: 1
      tf32: true
    evaluate: {episodes: 4096}
    device_timing: true
