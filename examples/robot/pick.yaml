# The scripted operator puts the cube in the bowl: in this process, and on the arm of pick-robot.yaml.
name: pick
shared:
  task: put the cube in the bowl
  policy: {type: operator}
  evaluate: {episodes: 10}
  video: {episodes: 2, camera: image}
  gate:
    lower_thresholds: {success_rate: 0.8}
runs:
  local:
    env:
      target: rollwright.robot:SimArmEnv
      kwargs: {task: pick, control_hz: 10}
      teleop: {target: "rollwright.robot:ScriptedOperator"}
  served:
    env:
      remote: 127.0.0.1:50051
      kwargs: {episode_duration_s: 20}
