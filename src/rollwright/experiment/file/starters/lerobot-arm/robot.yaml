# An SO-101 arm with a camera and a leader. NO PHYSICAL ARM HAS BEEN RUN with Rollwright: this file was
# tested on simulated servos, with no camera. Keep a hardware emergency stop within reach.
#
# 1. With Python 3.12 or later, in Rollwright's checkout: pip install 'lerobot[feetech]' '.[robot,web,data,train]'
#    Run the commands below in this file's folder.
# 2. Calibrate both arms with lerobot-calibrate. Put their ports and ids below, and your camera.
# 3. Rest the arm where it is safe without torque, and run `rollwright check robot.yaml`. It moves nothing.
#    Move each joint by hand and check again, to find its range. Put that under `limits`.
# 4. Copy the resting pose to `home`, with null for the gripper. The server does not start without it.
# 5. Go through "Before a real arm's first move", in the checkout's docs/reference/robot.md.
# 6. Put your task in experiment.yaml. Run `rollwright serve robot.yaml --web`, and in a second terminal
#    `rollwright run experiment.yaml`.
driver: lerobot
options:
  robot:                         # the keys of LeRobot's --robot.* flags
    type: so101_follower
    port: /dev/ttyACM0
    id: my_arm                   # the name that it was calibrated under
    cameras:
      front: {type: opencv, index_or_path: 0, width: 640, height: 480, fps: 30}
  limits:                        # examples: measure your own. The server knows nothing of the table
    shoulder_pan: [-100, 100]
    shoulder_lift: [-105, 90]
    elbow_flex: [-90, 100]
    wrist_flex: [-95, 95]
    wrist_roll: [-160, 160]
    gripper: [0, 100]
control_hz: 30
max_speed: 30                    # degrees a second, and percent for the gripper; raise it after the checks
# home: [PAN, LIFT, ELBOW, FLEX, ROLL, null]      # as `rollwright check` prints it; null marks the gripper
home_tolerance: 4                # degrees from home within which torque may go off
max_tracking_error: 20           # a joint this far from its target is blocked, and the arm holds
teleop:
  type: lerobot
  kwargs:
    device: {type: so101_leader, port: /dev/ttyACM1, id: my_leader}     # the keys of --teleop.*
