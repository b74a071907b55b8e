# Learn to reach on the simulated arm, in this process, with the rate and speed limit of robot.yaml.
name: simulator
runs:
  reach:
    env:
      target: rollwright.robot:SimArmEnv
      kwargs: {camera: false, control_hz: 30, max_speed: 2.0, episode_duration_s: 2.0}
      num_envs: 16
    connectors:           # saved in the checkpoint, so they also run on the robot
      observation:
        - {type: select, keys: [position, to_target]}
      action:
        - {type: delta_to_absolute, position: position, scale: 0.1}
    train:
      steps: 40_000
      rollout_steps: 64
      batch_size: 256
      gamma: 0.95
      learning_rate: 2e-3
      anneal: true
      normalize_observations: true
      normalize_rewards: true
    evaluate: {episodes: 100}
    gate:
      lower_thresholds: {success_rate: 0.8}
