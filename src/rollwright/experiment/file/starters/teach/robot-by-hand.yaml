# The arm of robot.yaml in real time, with you as the operator, at the page's keyboard.
#   rollwright serve robot-by-hand.yaml --web --approve first
driver: sim-arm
options: {task: pick, object_positions: true, camera: false, image_size: [480, 640]}
control_hz: 10
max_speed: 2.0
home: [0, 0, 0, null]
park_path: [[null, 0, null, null]]
park_speed: 1.5
max_tracking_error: 2.5
between_episodes: auto           # you approve only the first episode of each run
teleop: {type: keyboard}
