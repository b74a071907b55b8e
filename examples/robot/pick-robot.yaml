# A cube, a bowl, and a script in a person's place: `rollwright serve pick-robot.yaml`.
driver: sim-arm
options: {task: pick, object_positions: true}
control_hz: 10
max_speed: 2.0            # rad/s
home: [0, 0, 0, null]
park_path: [[null, 0, null, null]]   # lift first, or a jaw can wedge under the bowl's rim
park_speed: 1.5
max_tracking_error: 2.5   # a policy that explores may press on the table
realtime: false           # true to watch it
teleop: {target: "rollwright.robot:ScriptedOperator"}
