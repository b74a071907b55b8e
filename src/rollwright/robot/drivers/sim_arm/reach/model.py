"""The simulated arm's MuJoCo model: a turning base, two links and a gripper, on a pedestal.

With every joint at zero the arm is folded, and gravity holds it against its stops. Anywhere else it
falls without torque. The pedestal keeps it clear of the floor, so nothing collides.
"""

from __future__ import annotations

from rollwright.robot.drivers.sim_arm.task import JOINTS

TIP_RGB = (255, 0, 0)
TARGET_RGB = (0, 255, 0)
ARM_SPACING_M = 0.7

_MODEL = """
<mujoco model="sim-arm">
  <compiler angle="radian" autolimits="true"/>
  <option integrator="implicitfast"><flag contact="disable"/></option>
  <default>
    <joint damping="0.04" armature="0.02" solreflimit="0.01 1" solimplimit="0.99 0.999 0.001"/>
    <geom type="capsule" size="0.022" density="500" rgba="0.62 0.62 0.66 1"/>
    <position kp="200" kv="4" forcerange="-12 12" inheritrange="1"/>
  </default>
  <worldbody>{bodies}</worldbody>
  <actuator>{servos}</actuator>
</mujoco>
"""

_ARM = """
<body name="{prefix}target" mocap="true"><geom type="sphere" size="0.035" rgba="{target} 1"/></body>
<body pos="0 {y} 0">
  <geom fromto="0 0 0.03 0 0 0.27" size="0.04" rgba="0.3 0.3 0.34 1"/>
  <body pos="0 0 0.32">
    <joint name="{prefix}base" axis="0 0 1" range="-1.2 1.2"/>
    <geom type="sphere" size="0.042" rgba="0.42 0.42 0.46 1"/>
    <body euler="0 -0.9 0">
      <joint name="{prefix}shoulder" axis="0 1 0" range="0 2"/>
      <geom fromto="0 0 0 0 0 0.25"/>
      <body pos="0 0 0.25" euler="0 2.6 0">
        <joint name="{prefix}elbow" axis="0 -1 0" range="0 2.2"/>
        <geom type="sphere" size="0.03" rgba="0.42 0.42 0.46 1"/>
        <geom fromto="0 0 0 0 0 0.18" size="0.017"/>
        <geom fromto="0.012 0 0.18 0.012 0 0.23" size="0.007"/>
        <geom name="{prefix}tip" type="sphere" pos="0 0 0.25" size="0.022" mass="0.005" rgba="{tip} 1"/>
        <body pos="-0.012 0 0.18">
          <joint name="{prefix}gripper" axis="0 -1 0" range="0 0.8" frictionloss="0.02"/>
          <geom fromto="0 0 0 0 0 0.06" size="0.007"/>
        </body>
      </body>
    </body>
  </body>
</body>
"""


def arm_prefixes(arms: int) -> tuple[str, ...]:
    return ("",) if arms == 1 else ("left_", "right_")


def arm_xml(arms: int) -> str:
    """The model in MJCF. The arms face along x, with the left one at positive y."""
    prefixes = arm_prefixes(arms)
    tip, target = (" ".join(str(channel / 255) for channel in rgb) for rgb in (TIP_RGB, TARGET_RGB))
    bodies = [
        _ARM.format(prefix=prefix, y=ARM_SPACING_M * ((arms - 1) / 2 - index), tip=tip, target=target)
        for index, prefix in enumerate(prefixes)
    ]
    servos = [f'<position joint="{prefix}{joint}"/>' for prefix in prefixes for joint in JOINTS]
    return _MODEL.format(bodies="".join(bodies), servos="".join(servos))
