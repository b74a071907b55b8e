"""No client, however it goes or whatever it calls, uses the server up."""

import contextlib
import gc
import weakref
from queue import SimpleQueue

import pytest

from rollwright.robot import RobotError
from rollwright.robot.client.client import Client
from rollwright.robot.client.connection import Connection
from rollwright.robot.protocol.codec import ActionCodec
from rollwright.robot.protocol.v1 import CALLS, SERVICE, pb
from tests.robot.logged_arm import LoggedArm
from tests.robot.resources import Resources, assert_flat
from tests.robot.rig import TOKEN, Relay, exchange, once_free
from tests.robot.servers import wait_until


def drop_in_mid_chunk(rig):
    session, connected = once_free(rig.session)
    rig.arm.log("asked")
    first, rows = exchange(session, reset={}), rig.rows(500, goal=(0, 0))
    chunk = pb.Request.Chunk(
        boot_id=connected.description.boot_id, episode=first.episode, observation=first.observation
    )
    ActionCodec(LoggedArm.action_space).write(chunk, [rows])
    session.send(pb.Request(chunk=chunk), 60)
    rig.until_running(rows)
    rig.close_clients()


@pytest.mark.parametrize(
    "drops", [40, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
def test_threads_files_and_memory_stay_flat_as_clients_drop_in_mid_chunk(rig, drops):
    rig.serve(control_hz=200)
    for _ in range(drops // 10):
        drop_in_mid_chunk(rig)
    before = Resources.of(rig.server)
    for _ in range(drops):
        drop_in_mid_chunk(rig)
    assert_flat(rig.server, before)


@pytest.mark.slow
def test_a_client_that_vanishes_without_closing_leaves_no_socket(rig):
    before = Resources.of(rig.serve().server)
    with contextlib.closing(Relay(rig.address)) as relay:
        rig.running(address=relay.address)
        assert Resources.of(rig.server).files >= before.files + 2
        relay.hold(gate for gates in relay.gates for gate in gates)
        wait_until(lambda: Resources.of(rig.server).files <= before.files)


def test_a_stop_gets_through_while_every_other_thread_is_busy(rig, background):
    env, chunk, silence = rig.serve().running(), rig.rows(4000), SimpleQueue()
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    with Connection(rig.address, TOKEN) as link:

        def stall(name):
            """A call whose request never comes keeps its thread."""
            start = link.channel.stream_stream(f"/{SERVICE}/{name}")
            return start(iter(silence.get, None), metadata=link.metadata)

        stalled = [
            stall(name) for name in (*CALLS.keys() - {"Stop", "Heartbeat"}, "Session") for _ in range(40)
        ]
        with pytest.raises(RobotError, match="did not answer in time"):
            link.call("Describe", timeout_s=0.5)
        assert link.call("Stop").state == "stopped"
        rig.arm.log("stopped")
        assert step.result()[4]["end_reason"] == "stopped"
    for _ in stalled:
        silence.put(None)
    assert rig.status().state == "stopped"


def test_a_client_keeps_nothing_of_the_sessions_that_it_has_replaced(rig):
    client, sessions = Client(rig.serve().address, token=TOKEN), weakref.WeakSet()
    for turn in range(10):
        if turn % 2:
            client.close()
        client.connect()
        sessions.add(client._session)
    wait_until(lambda: gc.collect() >= 0 and len(sessions) == 1)
    client.close()
