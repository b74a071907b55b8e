"""The client's end of the link: single calls, and the session that holds the lease."""

from __future__ import annotations

import getpass
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from rollwright.errors import UsageError
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.addresses import is_this_machine, split_address
from rollwright.robot.protocol.v1 import (
    CALLS,
    MAX_REPLY_BYTES,
    MAX_REQUEST_BYTES,
    SERVICE,
    accepted,
    grpc,
    pb,
    unpack_reply,
)
from rollwright.robot.safety.messages import LEASE_S
from rollwright.robot.server.state_folder import TOKEN_VARIABLE, given_token, stored_token, valid_token

CALL_TIMEOUT_S = 10.0
HEARTBEAT_S = 0.2

# gRPC's own resolver bypasses the system's, so it knows no `robot.local`. Read when gRPC is first used,
# so a program that uses gRPC before it imports this must set the variable itself.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),  # a socket of its own, so that no frame delays a heartbeat
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.max_send_message_length", MAX_REQUEST_BYTES),
]


def own_name() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "someone"
    return f"{user}@{socket.gethostname()}".encode(errors="replace").decode()[:48] + f" pid {os.getpid()}"


class Connection:
    """One socket to a robot. The stored token goes only to this machine."""

    def __init__(
        self, address: str, token: str | None = None, tls_ca: str | os.PathLike | None = None
    ) -> None:
        host, _ = split_address(address)
        token = valid_token(token, "the token") if token else given_token()
        token = token or (stored_token() if is_this_machine(host) else None)
        self.address = address
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        target = f"dns:///{address}"  # so that no host's name is taken for a scheme, such as `unix`
        if tls_ca := tls_ca or os.environ.get("ROLLWRIGHT_TLS_CA"):
            try:
                roots = Path(tls_ca).expanduser().read_bytes()
            except OSError as error:
                raise UsageError(f"cannot read the TLS certificate {tls_ca}: {error.strerror}") from None
            self.channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(target, _OPTIONS)
        self._calls = {
            name: self.channel.unary_unary(f"/{SERVICE}/{name}", request.SerializeToString, reply.FromString)
            for name, (request, reply) in CALLS.items()
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def call(self, name: str, request: Any = None, timeout_s: float = CALL_TIMEOUT_S) -> Any:
        try:
            request = pb.Caller(name=own_name()) if request is None else request
            reply = self._calls[name](request, timeout=timeout_s, metadata=self.metadata)
        except grpc.RpcError as error:
            raise self.explain(error) from None
        except ValueError:  # gRPC's word for a closed channel
            raise RobotError(f"the connection to the robot at {self.address} is closed", "lost") from None
        return reply if name == "Describe" else accepted(reply)

    def lost(self, how: str) -> RobotError:
        return RobotError(f"the robot at {self.address} {how}", "lost")

    def explain(self, error: Any) -> RobotError:
        code, where = error.code(), f"the robot at {self.address}"
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return RobotError(
                f"{where} needs {'another' if self.metadata else 'a'} token; set {TOKEN_VARIABLE} to the "
                "server's (it says at its start where that is kept)",
                "token",
            )
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return RobotError(f"{self.address} is no Rollwright robot server of protocol v1", "version")
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return self.lost("did not answer in time")
        if "errors resolving" in (error.details() or ""):
            hint = "check the host's name, or give its IP address"
            return RobotError(f"cannot find {where} ({error.details()}); {hint}", "lost")
        hint = "; is `rollwright serve` running there, and is TLS on at both ends or neither?"
        hint = hint if code == grpc.StatusCode.UNAVAILABLE else ""
        return RobotError(f"no connection to {where} ({error.details()}){hint}", "lost")


class Session:
    """Holds the lease, on two connections. Nothing is sent twice: after any doubt it is `lost` for good."""

    def __init__(self, stream: Connection, control: Connection) -> None:
        self.control = control
        self.lease = ""
        self.lost: RobotError | None = None
        self.on_row: Callable[[Any, list[Any]], None] | None = None
        self._stream = stream
        self._sequence = 0
        self._allowance_s = 0.0
        self._deadline: float | None = None
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._ended = threading.Event()
        start = stream.channel.stream_stream(f"/{SERVICE}/Session")
        self._replies = start(iter(self._requests.get, None), metadata=stream.metadata)
        threading.Thread(target=self._keep_alive, name="robot-heartbeat", daemon=True).start()

    @property
    def expecting(self) -> bool:
        """Whether a request's reply has not been read."""
        return self._deadline is not None

    def send(self, request: Any, allowance_s: float) -> None:
        if self.lost:
            raise RobotError(str(self.lost), self.lost.code)
        request.sequence = self._sequence = self._sequence + 1
        data = request.SerializeToString()
        if len(data) > MAX_REQUEST_BYTES:
            raise RobotError(
                f"a request may have {MAX_REQUEST_BYTES >> 20} MiB, got {len(data)} bytes", "invalid"
            )
        self._allowance_s = allowance_s
        self._deadline = time.monotonic() + allowance_s
        self._requests.put(data)

    def receive(self) -> tuple[Any, list[Any]]:
        """The reply to the last request. A late or repeated reply to an earlier one is dropped."""
        try:
            while True:
                reply, blobs = unpack_reply(next(self._replies))
                if self.on_row and reply.HasField("row"):
                    self.on_row(reply, blobs)
                elif reply.sequence == self._sequence:
                    break
        except grpc.RpcError as error:
            raise self.end(self._stream.explain(error)) from None
        except StopIteration:
            raise self.end(self._stream.lost("ended the session")) from None
        except BaseException:
            self.abandon()
            raise
        self._deadline = None
        if reply.refusal.code == "lost":
            self.end(RobotError(reply.refusal.message, "lost"))
        return accepted(reply), blobs

    def end(self, why: RobotError | None = None) -> RobotError:
        """Drop the lease, as a dying client would. Returns the first cause."""
        self.lost = self.lost or why or RobotError("the session is closed; reset() connects again", "lost")
        self._ended.set()
        self._replies.cancel()
        self._requests.put(None)
        return RobotError(str(self.lost), self.lost.code)

    def close(self) -> None:
        self.end()
        self._stream.channel.close()
        self.control.channel.close()

    def abandon(self) -> None:
        """Ctrl+C, say: the caller is back, so nothing may go on moving for a request that has no reply."""
        if self.lost or self._deadline in (None, math.inf):
            return
        try:
            self.control.call("Abandon", pb.Holder(lease=self.lease), LEASE_S)
            self._deadline = math.inf
        except RobotError as error:
            self.end(error)
        except BaseException:
            self.end()
            raise

    def _keep_alive(self) -> None:
        misses, excused_at = 0, float("-inf")
        while not self._ended.wait(HEARTBEAT_S):
            waiting = False
            try:
                if self.lease:
                    waiting = self.control.call("Heartbeat", pb.Holder(lease=self.lease), LEASE_S).waiting
                misses = 0
            except RobotError as error:
                misses += 1
                if misses > 1:
                    self.end(error)
            if waiting:  # for the operator, the way home or a cooldown
                excused_at = time.monotonic()
            deadline = self._deadline
            if deadline is not None and time.monotonic() > max(deadline, excused_at + self._allowance_s):
                self.end(self._stream.lost(f"did not reply within {self._allowance_s:.3g} s"))
