"""The gRPC service: who may call, and what each call does."""

from __future__ import annotations

import functools
import hmac
import time
from collections.abc import Iterator
from typing import Any

from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import JPEG_QUALITY
from rollwright.robot.protocol.v1 import CALLS, SERVICE, grpc, pb, refusal
from rollwright.robot.server.archive import FrameArchive
from rollwright.robot.server.control_loop import Station
from rollwright.robot.server.session import Guest, shown_name

MAX_SESSIONS = 8
WORKERS = 32  # well above MAX_SESSIONS, so that a stop always finds a thread
MAX_PROBE_BYTES = 8 << 20
_LINGER_S = 5.0  # how long a session may stay open without the lease


class Service(grpc.GenericRpcHandler):
    def __init__(
        self, station: Station, description: Any, token: str | None, archive: FrameArchive | None
    ) -> None:
        self._station = station
        self._description = description
        self._expected = None if token is None else f"Bearer {token}".encode()
        self._archive = archive
        self._sessions: dict[str, tuple[Guest, Any]] = {}
        self._last_held: dict[str, float] = {}
        self._handlers = {
            f"/{SERVICE}/{name}": grpc.unary_unary_rpc_method_handler(
                functools.partial(self._call, name), request.FromString, reply.SerializeToString
            )
            for name, (request, reply) in CALLS.items()
        }
        self._control_is_lent = False
        self._borrower = ""

    def service(self, details: Any) -> Any:
        """Without the token, a call is turned away before any message of it is read."""
        given = dict(details.invocation_metadata or ()).get("authorization", "")
        if self._expected is None or hmac.compare_digest(given.encode(errors="replace"), self._expected):
            is_session = details.method == f"/{SERVICE}/Session"
            return self._session_handler() if is_session else self._handlers.get(details.method)
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
        )

    def end_idle_sessions(self) -> None:
        """A frozen client would keep its thread for ever."""
        now = time.monotonic()
        with self._station as machine:
            holder = machine.lease and machine.lease.id
        sessions = dict(self._sessions)
        self._last_held = {
            lease: now if lease == holder else self._last_held.get(lease, now) for lease in sessions
        }
        for lease, (_, context) in sessions.items():
            in_the_way = lease == self._borrower and holder not in (None, lease)
            if in_the_way or now - self._last_held[lease] > _LINGER_S:
                context.cancel()

    def _session_handler(self) -> Any:
        """A served env's only session runs on the control thread itself: two thread switches a step would
        cost as much as the rest of it. Any other session hands its steps over to that thread."""
        lend = self._station.rules.limits is None and not self._sessions and not self._control_is_lent
        behaviour: Any = functools.partial(self._session, lend)
        if lend:
            self._control_is_lent, behaviour.experimental_thread_pool = True, self._station.control
        return grpc.stream_stream_rpc_method_handler(behaviour, pb.Request.FromString)

    def _session(self, on_control: bool, requests: Iterator[Any], context: Any) -> Iterator[bytes]:
        guest = Guest(self._station, self._description, self._archive)
        self._sessions[guest.lease] = guest, context
        if on_control:
            self._borrower = guest.lease

        def depart() -> None:
            guest.depart()
            self._sessions.pop(guest.lease, None)

        context.add_callback(depart)  # at once, even while this thread waits for a chunk to run
        try:
            if len(self._sessions) > MAX_SESSIONS:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the robot is busy: too many sessions")
            for request in requests:
                yield guest.reply_to(request)
        finally:
            depart()
            if on_control:
                self._control_is_lent = False

    def _call(self, name: str, request: Any, _context: Any) -> Any:
        try:
            return getattr(self, f"_{name.lower()}")(request) or self._status()
        except RobotError as error:
            return CALLS[name][1](refusal=refusal(error))

    def _heartbeat(self, request: Any) -> None:
        with self._station as machine:
            machine.heartbeat(time.monotonic(), request.lease)

    def _update(self, change: Any) -> None:
        if (session := self._sessions.get(change.lease)) is None:
            raise RobotError("this client no longer holds the robot; reset() connects again", "lost")
        session[0].apply(change)

    def _abandon(self, request: Any) -> None:
        with self._station as machine:
            machine.abandon(time.monotonic(), request.lease)

    def _leave(self, request: Any) -> None:
        with self._station as machine:
            machine.leave(time.monotonic(), request.lease)
        self._station.wake()

    def _stop(self, caller: Any) -> None:
        self._station.stop(shown_name(caller.name))
        self._station.confirm_stop()

    def _release(self, caller: Any) -> None:
        self._station.release(shown_name(caller.name), caller.let_runs_move)

    def _describe(self, _caller: Any) -> Any:
        description = pb.Description(status=self._status())
        description.MergeFrom(self._description)
        return description

    def _probe(self, request: Any) -> Any:
        body = self._station.body
        reply = pb.ProbeReply(
            padding=bytes(min(request.size, MAX_PROBE_BYTES)), raw_bytes=sum(body.codec.sizes)
        )
        if request.observe and self._station.rules.limits is not None:  # an env can't observe without a step
            began = time.monotonic()
            leaves, _ = body.capture()()
            observed = time.monotonic()
            reply.jpeg_bytes = sum(map(len, body.codec.encode(leaves, body.codec.cameras, JPEG_QUALITY)))
            reply.observe_s, reply.jpeg_s = observed - began, time.monotonic() - observed
        return reply

    def _status(self) -> Any:
        with self._station as machine:
            state: str = machine.phase
            if machine.halted:
                state = "stopped" if machine.stopped else "fault"
            elif state == "idle" and machine.cooldown_left(time.monotonic()):
                state = "cooling"
            unparked = machine.under_way is not None and machine.under_way.torque is False
            return pb.Status(
                state="parking" if unparked and not machine.halted else state,
                detail=(machine.stopped or machine.fault or "").encode(errors="backslashreplace").decode(),
                waiting=machine.prompt is not None or state in ("homing", "parking", "cooling"),
                duration_s=machine.timing.duration_s,
                cooldown_s=machine.timing.cooldown_s,
                used_s=machine.episode.used_s if machine.episode else 0.0,
                episodes=machine.episodes,
            )
