# PPO on the served arm, rewarded from its camera alone. First: rollwright serve examples/vlm/robot.yaml
name: reach-from-pixels
shared:
  env:
    remote: 127.0.0.1:50051
    chunk: 5
    kwargs: {episode_duration_s: 1.0, episode_cooldown_s: 0.01}
  task: move the red tip to the green ball
runs:
  learn:
    reward: {type: progress, camera: image, scorer: "pixels:score", overlap: true}
    policy: {type: mlp, initial_std: 0.4}
    connectors: &connectors
      observation: [{type: select, keys: [position, to_target]}]
      action: [{type: delta_to_absolute, position: position, scale: 0.2}]
    train: {steps: 4000, rollout_steps: 48, batch_size: 48, gamma: 0.6, learning_rate: 2e-3, anneal: true, overlap: true}
  # These two have no `reward` key, so they get the simulator's own: minus the true distance, at each tick.
  trained:
    policy: {type: checkpoint, run: learn}
    evaluate: {episodes: 50}
  untrained:
    policy: {type: mlp}
    connectors: *connectors
    evaluate: {episodes: 50}
