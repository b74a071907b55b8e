# Evaluate the checkpoint of train.yaml through the robot server. With the same run name and seed,
# the episodes have the same targets, and `rollwright compare` pairs them.
name: robot
runs:
  reach:
    env:
      remote: 127.0.0.1:50051
      kwargs: {episode_duration_s: 2.0}
    task: touch the green ball
    policy: {type: checkpoint, path: results/simulator/runs/reach/seed-0/checkpoint}
    evaluate: {episodes: 100}
    video: {episodes: 3, camera: image}
    gate:
      lower_thresholds: {success_rate: {value: 0.8, confidence: 0.95}}
