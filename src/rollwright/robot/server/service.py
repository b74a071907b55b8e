"""The gRPC service: who may call, and what each call does."""

from __future__ import annotations

import functools
import hmac
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rollwright.errors import UsageError
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.addresses import join_address
from rollwright.robot.protocol.codec import JPEG_QUALITY
from rollwright.robot.protocol.v1 import CALLS, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, SERVICE, grpc, pb, refusal
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.states import PHASES
from rollwright.robot.server.archive import FrameArchive
from rollwright.robot.server.control_loop import ControlLoop
from rollwright.robot.server.labels import add_corrections
from rollwright.robot.server.session import ClientSession, shown_name

MAX_SESSIONS = 8
WORKERS = 8  # for each kind of call
MAX_PROBE_BYTES = 8 << 20
_LINGER_S = 5.0  # how long a session may stay open without the lease


def _on_own_threads(count: int, handle: Callable[..., Any], *arguments: Any) -> Any:
    """So that no kind of call can keep another waiting, least of all a stop or a heartbeat."""
    handler: Any = functools.partial(handle, *arguments)
    handler.experimental_thread_pool = ThreadPoolExecutor(count, "rpc")
    return handler


class Service(grpc.GenericRpcHandler):
    def __init__(
        self, loop: ControlLoop, description: Any, token: str | None, archive: FrameArchive | None
    ) -> None:
        self._loop = loop
        self._description = description
        description.labels, description.operator_reward = True, loop.rules.operator_reward
        description.rubric.extend(loop.rules.rubric)
        self._expected = None if token is None else f"Bearer {token}".encode()
        self._archive = archive
        self._sessions: dict[str, tuple[ClientSession, Any]] = {}
        self._handlers = {
            f"/{SERVICE}/{name}": grpc.unary_unary_rpc_method_handler(
                _on_own_threads(WORKERS, self._call, name), request.FromString, reply.SerializeToString
            )
            for name, (request, reply) in CALLS.items()
        }
        self._handlers[f"/{SERVICE}/Session"] = grpc.stream_stream_rpc_method_handler(
            _on_own_threads(MAX_SESSIONS + WORKERS, self._session), pb.Request.FromString
        )

    def service(self, details: Any) -> Any:
        """Without the token, a call is turned away before any message of it is read."""
        given = dict(details.invocation_metadata or ()).get("authorization", "")
        if self._expected is None or hmac.compare_digest(given.encode(errors="replace"), self._expected):
            return self._handlers.get(details.method)
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
        )

    def end_idle_sessions(self) -> None:
        """A frozen client would keep its thread for ever."""
        now, holder = time.monotonic(), self._loop.snapshot().lease
        for session, context in list(self._sessions.values()):
            if session.lease == holder:
                session.last_held = now
            elif now - session.last_held > _LINGER_S:
                context.cancel()

    def _session(self, requests: Iterator[Any], context: Any) -> Iterator[bytes]:
        session = ClientSession(self._loop, self._description, self._archive)
        self._sessions[session.lease] = session, context

        def depart() -> None:
            session.depart()
            self._sessions.pop(session.lease, None)

        context.add_callback(depart)  # at once, even while this thread waits for a chunk to run
        try:
            if len(self._sessions) > MAX_SESSIONS:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the robot is busy: too many sessions")
            for request in requests:
                yield from session.replies_to(request)
        finally:
            depart()

    def _call(self, name: str, request: Any, _context: Any) -> Any:
        try:
            return getattr(self, f"_{name.lower()}")(request) or self._status()
        except RobotError as error:
            return CALLS[name][1](refusal=refusal(error))

    def _heartbeat(self, request: Any) -> None:
        self._loop.apply(Machine.heartbeat, request.lease)

    def _update(self, change: Any) -> None:
        if (session := self._sessions.get(change.lease)) is None:
            raise RobotError("this client no longer holds the robot; reset() connects again", "lost")
        session[0].apply(change)

    def _abandon(self, request: Any) -> None:
        self._loop.send(Machine.abandon, request.lease)

    def _leave(self, request: Any) -> None:
        self._loop.send(Machine.leave, request.lease)

    def _stop(self, caller: Any) -> None:
        self._loop.send(Machine.stop, shown_name(caller.name))
        self._loop.confirm_stop()

    def _release(self, caller: Any) -> None:
        self._loop.send(Machine.release, shown_name(caller.name))
        if caller.let_runs_move:
            self._loop.send(Machine.resume, shown_name(caller.name))
        self._loop.store_latch()

    def _describe(self, caller: Any) -> Any:
        description = pb.Description(status=self._status())
        description.MergeFrom(self._description)
        if caller.corrections:
            add_corrections(description, self._loop.snapshot())
        return description

    def _probe(self, request: Any) -> Any:
        backend = self._loop.backend
        reply = pb.ProbeReply(
            padding=bytes(min(request.size, MAX_PROBE_BYTES)), raw_bytes=sum(backend.codec.sizes)
        )
        if request.observe and self._loop.rules.limits is not None:  # an env can't observe without a step
            began = time.monotonic()
            leaves, _ = backend.capture()()
            observed = time.monotonic()
            reply.jpeg_bytes = sum(
                map(len, backend.codec.encode(leaves, backend.codec.cameras, JPEG_QUALITY))
            )
            reply.observe_s, reply.jpeg_s = observed - began, time.monotonic() - observed
        return reply

    def _status(self) -> Any:
        robot = self._loop.snapshot()
        state = PHASES[robot.state]
        if robot.halt:
            state = "stopped" if robot.stopped_by else "fault"
        elif state == "idle" and robot.cooldown_left_s:
            state = "cooling"
        torque_going_off = not robot.halt and robot.under_way and robot.under_way.torque is False
        return pb.Status(
            state="parking" if torque_going_off else state,
            detail=(robot.stopped_by or robot.fault or "").encode(errors="backslashreplace").decode(),
            waiting=robot.prompt is not None or robot.writing or state in ("homing", "parking", "cooling"),
            duration_s=robot.duration_s,
            cooldown_s=robot.cooldown_s,
            used_s=robot.used_s,
            episodes=robot.episodes,
        )


def bind(file: RobotFile, host: str, port: int) -> tuple[Any, int]:
    address = join_address(host, port)
    options = [
        ("grpc.so_reuseport", 0),  # or two servers would share the port, and a stop could reach the wrong one
        ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
        ("grpc.max_send_message_length", MAX_REPLY_BYTES),
        # A client that loses its power or its network closes nothing. Pings free its sockets and threads.
        ("grpc.keepalive_time_ms", 5000),
        ("grpc.keepalive_timeout_ms", 15000),
        ("grpc.http2.ping_timeout_ms", 15000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    server = grpc.server(ThreadPoolExecutor(1, "refusal"), options=options)  # for calls without the token
    try:
        # gRPC gives no reason, and for a name settles for any one of its addresses.
        family, *_, first = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(first[:2], family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(f"cannot listen on {address}: {reason}; choose another --port or --host") from None
    try:
        if file.spec.tls is None:
            return server, server.add_insecure_port(address)
        return server, server.add_secure_port(address, grpc.ssl_server_credentials([file.tls_pair()]))
    except RuntimeError:
        raise UsageError(f"cannot listen on {address}: the port is in use") from None
