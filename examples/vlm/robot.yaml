# rollwright serve examples/vlm/robot.yaml
driver: sim-arm
realtime: false          # as fast as it can; remove this to watch the console at a robot's pace
max_speed: 2.0
home: [0, 0, 0, null]
