"""The `pick` task's MuJoCo model, and its kinematics. Lengths are in metres.

The arm has the joints, limits and home of `reach`. It stands on a table and faces along x. A linkage keeps
its hand pointing down, as on a palletising robot, so three joints place the hand and the fourth opens it.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

CUBE_HALF = 0.02
BOWL_HEIGHT, BOWL_FOOT_RADIUS, BOWL_RIM_RADIUS = 0.036, 0.062, 0.078
OPEN = 0.8  # rad: the gripper's upper limit
JAW_TRAVEL = 0.048  # of each jaw, from closed to open
LOW, HIGH = np.array([-1.2, 0, 0, 0]), np.array([1.2, 2, 2.2, OPEN])
_SHOULDER_HEIGHT, _LINK, _WRIST_TO_GRIP = 0.13, 0.25, 0.085
_LEAN, _FOLD = 0.9, 2.6  # rad: at home, the upper arm's lean back and the elbow's bend
_BOWL_STAVES = 10
FENCE_HEIGHT, FENCE_THICKNESS = 0.04, 0.01
_ARC = [(0.44 * math.cos(bearing), 0.44 * math.sin(bearing)) for bearing in np.linspace(-1.25, 1.25, 11)]
FENCE = np.array([(0.0, -0.02), *_ARC, (0.0, 0.02)])
"""The inner corners of a fence that keeps a knocked cube within reach. It stops nothing else."""

# Bits of contype: 1 is the cube, 2 the hand. An elliptic cone with a high impratio keeps a held cube from
# creeping out of the jaws. The servos are weak, so that the hand can't press the cube through the table.
_MODEL = f"""
<mujoco model="sim-arm-pick">
  <compiler angle="radian" autolimits="true"/>
  <option integrator="implicitfast" cone="elliptic" impratio="10" tolerance="1e-6"/>
  <default>
    <joint damping="0.04" armature="0.02" solreflimit="0.01 1" solimplimit="0.99 0.999 0.001"/>
    <geom type="box" contype="0" conaffinity="0" friction="0.4" solref="0.01 1" solimp="0.97 0.995 0.001"/>
    <equality solref="0.01 1" solimp="0.99 0.999 0.001"/>
    <position kp="100" kv="3" forcerange="-3 3"/>
    <default class="jaw">
      <joint type="slide" range="0 {JAW_TRAVEL}" damping="12" armature="0.1"/>
      <geom size="0.016 0.004 0.03" mass="0.015" friction="1" rgba="1 0.78 0.1 1"
            contype="2" conaffinity="1"/>
    </default>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1" conaffinity="3"/>
    <geom name="foot" pos="0 0 0.012" size="0.055 0.055 0.012" conaffinity="1" rgba="0.27 0.29 0.33 1"/>
    <body pos="0 0 {_SHOULDER_HEIGHT}">
      <joint name="base" axis="0 0 1" range="{LOW[0]} {HIGH[0]}"/>
      <geom name="column" pos="0 0 -0.043" size="0.03 0.034 0.063" mass="0.3" rgba="0.4 0.42 0.47 1"/>
      <body euler="0 {-_LEAN} 0">
        <joint name="shoulder" axis="0 1 0" range="{LOW[1]} {HIGH[1]}"/>
        <geom name="upper_arm" pos="0 0 0.135" size="0.016 0.022 0.13" mass="0.15" rgba="0.8 0.82 0.85 1"/>
        <body pos="0 0 {_LINK}" euler="0 {_FOLD} 0">
          <joint name="elbow" axis="0 -1 0" range="{LOW[2]} {HIGH[2]}"/>
          <geom name="forearm" pos="0 0 0.12" size="0.012 0.015 0.13" mass="0.1" rgba="0.95 0.96 0.98 1"/>
          <body pos="0 0 {_LINK}" euler="0 {_LEAN - _FOLD} 0">
            <joint name="wrist" axis="0 1 0" armature="0.005" damping="0"/>
            <geom name="wrist" pos="0 0 -0.008" size="0.014 0.019 0.016" mass="0.02" rgba="0.4 0.42 0.47 1"/>
            <geom name="palm" pos="0 0 -0.032" size="0.016 0.058 0.008" mass="0.05" rgba="0.27 0.29 0.33 1"
                  contype="2" conaffinity="1"/>
            <site name="grip" pos="0 0 {-_WRIST_TO_GRIP}"/>
            <body childclass="jaw" pos="0 0.004 -0.07">
              <joint name="left_jaw" axis="0 1 0"/><geom name="left_jaw"/>
            </body>
            <body childclass="jaw" pos="0 -0.004 -0.07">
              <joint name="right_jaw" axis="0 -1 0"/><geom name="right_jaw"/>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body pos="0.3 0 {CUBE_HALF}">
      <freejoint/>
      <geom name="cube" size="{CUBE_HALF} {CUBE_HALF} {CUBE_HALF}" mass="0.04" contype="1"
            rgba="0.92 0.16 0.14 1"/>
    </body>
    <body mocap="true" pos="0.3 0.2 0">{{staves}}</body>
    {{fence}}
  </worldbody>
  <tendon>
    <fixed name="tilt">
      <joint joint="shoulder" coef="1"/><joint joint="elbow" coef="-1"/><joint joint="wrist" coef="1"/>
    </fixed>
  </tendon>
  <equality><tendon tendon1="tilt"/><joint joint1="left_jaw" joint2="right_jaw"/></equality>
  <actuator>
    <position joint="base" inheritrange="1"/>
    <position joint="shoulder" inheritrange="1"/>
    <position joint="elbow" inheritrange="1"/>
    <position joint="left_jaw" gear="{OPEN / JAW_TRAVEL}" ctrlrange="0 {OPEN}" kp="4" kv="0"
              forcerange="-0.6 0.6"/>
  </actuator>
</mujoco>
"""


def pick_xml() -> str:
    """The model in MJCF. The bowl is a ring of leaning staves, fixed to the table, which is its bottom."""
    flare, radius = BOWL_RIM_RADIUS - BOWL_FOOT_RADIUS, (BOWL_RIM_RADIUS + BOWL_FOOT_RADIUS) / 2
    half_width = BOWL_RIM_RADIUS * math.tan(math.pi / _BOWL_STAVES)  # a jaw would wedge in a gap at the rim
    size = f"0.003 {half_width} {math.hypot(flare, BOWL_HEIGHT) / 2}"
    stave = f'pos="{radius} 0 {BOWL_HEIGHT / 2}" euler="0 {math.atan2(flare, BOWL_HEIGHT)} 0" size="{size}"'
    # The hand meets a twin with no friction. A real bowl would give way, where this one would jam a jaw.
    twins = f'<geom {stave} conaffinity="1"/><geom {stave} conaffinity="2" priority="1" condim="1"/>'
    staves = [
        f'<body euler="0 0 {2 * math.pi * index / _BOWL_STAVES}">{twins}</body>'
        for index in range(_BOWL_STAVES)
    ]
    fence = []
    for start, end in itertools.pairwise(FENCE):
        (dx, dy), length = end - start, math.dist(start, end)
        x, y = (start + end) / 2 + np.array([dy, -dx]) / length * FENCE_THICKNESS / 2
        fence.append(
            f'<geom pos="{x} {y} {FENCE_HEIGHT / 2}" euler="0 0 {math.atan2(dy, dx)}" conaffinity="1" '
            f'size="{length / 2} {FENCE_THICKNESS / 2} {FENCE_HEIGHT / 2}"/>'
        )
    return _MODEL.format(staves="".join(staves), fence="".join(fence))


def joints_for(bearing: float, out: float, height: float, gripper: float) -> np.ndarray:
    """The pose, within the limits, that puts the point between the jaws there, or near it."""
    up = height + _WRIST_TO_GRIP - _SHOULDER_HEIGHT
    half_bend = math.acos(min(1.0, math.hypot(out, up) / (2 * _LINK)))
    pose = [bearing, math.atan2(out, up) - half_bend + _LEAN, _FOLD - 2 * half_bend, gripper]
    return np.clip(pose, LOW, HIGH).astype(np.float32)
