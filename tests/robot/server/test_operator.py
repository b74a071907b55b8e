"""What a console is shown."""

from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.operator.interface import Operator
from rollwright.robot.protocol.v1 import pb
from rollwright.robot.safety.machine import Machine
from rollwright.robot.server.backends import DriverBackend
from rollwright.robot.server.control_loop import ControlLoop
from rollwright.robot.server.session import ClientSession
from tests.robot.logged_arm import SETTINGS, LoggedArm, picture
from tests.robot.servers import wait_until, write_robot_file


def test_a_console_sees_the_cameras_and_the_clients_progress_but_never_its_lease(tmp_path):
    file, arm = RobotFile(write_robot_file(tmp_path, SETTINGS)), LoggedArm(tmp_path)
    limits = file.limits(arm)
    machine = Machine(file.rules(limits, True, "never"), "boot")
    loop = ControlLoop(machine, DriverBackend(arm, limits, file), None, lambda note: None)
    operator, session = Operator(loop), ClientSession(loop, pb.Description(), None)
    settings = {"progress": {"finished": 2, "total": 5, "successes": 0}}
    list(session.replies_to(pb.Request(connect={"name": "ann", "settings": settings})))
    robot = operator.snapshot()
    assert (robot.client_name, robot.client.progress) == ("ann", (2, 5, 0))
    assert session.lease not in repr(robot)
    first = wait_until(operator.frames)["image"]
    arm.arm.pose[2] = 7
    wait_until(lambda: (operator.frames()["image"].image == picture(7)).all())
    assert operator.frames()["image"].taken_at > first.taken_at
    assert not arm.arm.events("command", "torque")
