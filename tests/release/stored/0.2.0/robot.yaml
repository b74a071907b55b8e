driver: sim-arm
options: {task: pick, image_size: [48, 64], object_positions: true}
hardware: false
control_hz: 10
max_speed: 2.0
home: [0, 0, 0, null]
start: [0, 0.2, 0.2, null]
park_path: [[null, 0, null, null]]
teleop: {target: "rollwright.robot:ScriptedOperator", kwargs: {seed: 1}}
rubric: [reached, lifted, placed]
reward: operator
ask_success: true
still_cameras: [image]
max_observation_age_s: 0.2
