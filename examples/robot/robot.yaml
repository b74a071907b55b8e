# The robot: `rollwright serve robot.yaml`. For a real arm, this is the file that changes.
driver: sim-arm
options: {image_size: [240, 320]}
control_hz: 30
max_speed: 2.0          # rad/s
home: [0, 0, 0, null]   # folded on its stops; the gripper stays as it is
realtime: false         # a simulator need not wait for the clock
