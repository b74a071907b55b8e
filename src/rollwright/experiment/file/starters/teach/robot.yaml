# A simulated arm with a cube and a bowl, and a script in the operator's place.
#   rollwright serve robot.yaml --web
driver: sim-arm
options:
  task: pick
  object_positions: true         # the policy is told where the cube and the bowl are
  camera: false                  # so only the page gets a picture
  image_size: [480, 640]
control_hz: 10
max_speed: 2.0                   # rad/s
home: [0, 0, 0, null]            # null marks the gripper
park_path: [[null, 0, null, null]]       # lift first, or the hand can catch on the bowl
park_speed: 1.5
max_tracking_error: 2.5          # a policy that explores may press on the table
max_episode_duration_s: 20
realtime: false                  # as fast as the machine can
teleop: {target: "rollwright.robot:ScriptedOperator"}
