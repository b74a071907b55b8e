"""A logged arm behind a real server process, with all that a test does to one."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from rollwright.robot import RemoteEnv, RobotError
from rollwright.robot.client.connection import Connection, Session
from rollwright.robot.client.slot import RemoteSlot
from rollwright.robot.protocol.v1 import pb
from tests.robot.judge import Judge
from tests.robot.logged_arm import HZ, SETTINGS, Mechanism, rows
from tests.robot.servers import wait_until, write_robot_file

TOKEN = "a token for tests"
SIMULATOR = "tests.robot.logged_arm:LoggedSim"


class Rig:
    def __init__(self, forkserver, folder):
        self.forkserver, self.folder = forkserver, folder
        self.arm = Mechanism(folder)
        self.variables = {"XDG_STATE_HOME": str(folder / "state"), "ROLLWRIGHT_TOKEN": TOKEN}
        self.server = self.address = None
        self.next_tag, self._paced = 1, True
        self._children, self._clients = [], []
        self._outputs = itertools.count()

    def spawn(self, *arguments, target="rollwright.cli:main", terminal=None):
        output = self.folder / f"output-{next(self._outputs)}.txt"
        output.touch()
        child = self.forkserver.start(target, arguments, output, self.variables, terminal)
        child.output = output.read_text
        self._children.append(child)
        return child

    def run(self, *arguments):
        child = self.spawn(*arguments)
        return child.wait(), child.output()

    def write(self, sag=0.0, **settings):
        self._paced = settings.get("realtime", True) and settings.get("control_hz", HZ) <= HZ  # the judge's
        arm = {**SETTINGS, "options": {"folder": str(self.folder), "sag": sag}}
        return write_robot_file(self.folder, settings if "env" in settings else {**arm, **settings})

    def serve(self, flags=("--approve", "never"), terminal=None, **settings):
        self._command = ["serve", self.write(**settings), *flags]
        return self._start(0, terminal)

    def restart(self, same_port=True, file=None):
        self.server.wait()
        self._command[1] = file or self._command[1]
        return self._start(self.address.rpartition(":")[2] if same_port else 0, None)

    def _start(self, port, terminal):
        server = self.server = self.spawn(*self._command, "--port", port, terminal=terminal)
        wait_until(lambda: "listening on" in server.output() or server.ended())
        assert not server.ended(), server.output()
        self.address = re.search(r"listening on (\S+)", server.output())[1]
        return self

    def env(self, address=None, **kwargs):
        self._clients.append(
            RemoteEnv(address or self.address, **{"episode_cooldown_s": 0, "token": TOKEN, **kwargs})
        )
        return self._clients[-1]

    def slot(self, address=None, **kwargs):
        self.arm.log("asked")
        kwargs = {"episode_cooldown_s": 0, "token": TOKEN, **kwargs}
        self._clients.append(RemoteSlot(address or self.address, **kwargs))
        return self._clients[-1]

    def session(self):
        """Holds the lease, for a test that writes its own requests. Returns the reply to `connect` too."""
        session = Session(Connection(self.address, TOKEN), Connection(self.address, TOKEN))
        self._clients.append(session)
        reply = exchange(session, connect={"settings": {"timing": {"cooldown_s": 0}}})
        session.lease = reply.lease
        return session, reply

    def running(self, raised=True, **kwargs):
        """An env in an episode, with the arm away from home."""
        env = self.env(**kwargs)
        self.arm.log("asked")
        env.reset()
        if raised:
            env.step_chunk(self.rows(5))
        return env

    def rows(self, count, **kwargs):
        self.next_tag += count
        return rows(self.next_tag - count, count, **kwargs)

    def call(self, name):
        with Connection(self.address, TOKEN) as connection:
            return connection.call(name)

    def status(self):
        return self.call("Describe").status

    def until(self, *states):
        with Connection(self.address, TOKEN) as connection:
            wait_until(lambda: connection.call("Describe").status.state in states)

    def until_running(self, chunk):
        wait_until(lambda: self.arm.target[2] >= chunk[0, 2])

    def stop(self):
        self.call("Stop")
        self.arm.log("stopped")

    def release(self):
        self.arm.log("releasing")
        self.call("Release")

    def tags(self):
        return sorted({event["target"][2] for event in self.arm.events("command")} - {0})

    def audit(self, *kinds):
        files = sorted(self.folder.glob("state/rollwright/audit/*"), key=os.path.getmtime)
        lines = [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]
        return [line for line in lines if not kinds or line["event"] in kinds]

    def is_parked(self):
        return not self.arm.torque and not self.arm.pose[:2].any()

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()

    def close(self):
        """Returns the judge, who has read the whole log."""
        for child in self._children:
            child.signal(signal.SIGKILL)
            child.wait()
        self.close_clients()
        return Judge(self._paced).read(self.arm.events())


def once_free(connect):
    """The lease of a client that has just gone takes a moment to be free."""

    def attempt():
        try:
            return connect()
        except RobotError as error:
            if error.code != "busy":
                raise

    return wait_until(attempt, timeout_s=15)


def exchange(session, **request):
    session.send(pb.Request(**request), 30)
    return session.receive()[0]


class Repeater(grpc.GenericRpcHandler):
    """A gRPC relay on loopback that delivers each chunk twice."""

    def __init__(self, address):
        self.repeated = 0
        self._upstream = Connection(address, TOKEN)
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        call, metadata = self._upstream.channel.stream_stream(details.method), self._upstream.metadata
        relayed = self._twice if details.method.endswith("/Session") else iter
        return grpc.stream_stream_rpc_method_handler(lambda sent, _: call(relayed(sent), metadata=metadata))

    def close(self):
        self._server.stop(None).wait()
        self._upstream.channel.close()

    def _twice(self, requests):
        for data in requests:
            yield data
            if pb.Request.FromString(data).HasField("chunk"):
                self.repeated += 1
                yield data


class Relay:
    """A TCP relay on loopback. Each direction of each connection can be held up, and all can be cut."""

    def __init__(self, address):
        host, _, port = address.rpartition(":")
        self._server = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.gates = []
        """For each connection, the events that let bytes pass up and down."""
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, gates):
        for gate in gates:
            gate.clear()

    def resume(self):
        for gate in itertools.chain(*self.gates):
            gate.set()

    def cut(self):
        for end in list(self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.resume()

    def close(self):
        self._sockets.append(self._listener)
        self.cut()
        for end in self._sockets:
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._server)
                self._sockets += [near, far]
                self.gates.append((threading.Event(), threading.Event()))
                for gate, source, sink in zip(self.gates[-1], (near, far), (far, near), strict=True):
                    gate.set()
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_pump, args=(gate, source, sink), daemon=True).start()


def _pump(gate, source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            gate.wait()
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
