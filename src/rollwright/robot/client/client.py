"""What `RemoteEnv` and `RemoteSlot` share: settings that survive a reconnect, and replies as results."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rollwright.data.trees import Tree
from rollwright.envs.ticks import Ticks
from rollwright.errors import UsageError
from rollwright.robot.client.connection import CALL_TIMEOUT_S, Connection, Session, own_name
from rollwright.robot.client.labels import apply_label, opaque, read_label, reward_success
from rollwright.robot.client.rate import RateMeter
from rollwright.robot.client.result import Result
from rollwright.robot.client.rows import RowReader
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import ActionCodec, ObservationCodec
from rollwright.robot.protocol.v1 import pb
from rollwright.robot.protocol.wire import bounds, read_array, read_mapping, read_space, write_mapping
from rollwright.timing.timer import record

_log = logging.getLogger("rollwright.robot")
FOR_OPERATOR = {"for_operator": True}  # marks a warning that tells nothing of the policy
_SAME_ROBOT = ("observation_space", "action_space", "joint_names", "units", "control_hz", "hardware")
_SAME_SCORES = ("rubric", "operator_reward")
# Any other ending is the rig's or the operator's doing.
_PLAYED_OUT = ("", "success", "failure", "time_limit", "judged")


def seconds(name: str, value: Any, zero_allowed: bool = False) -> float | None:
    """A user's duration, checked."""
    if value is None:
        return None
    number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not (number and 0 <= value < math.inf and (value > 0 or zero_allowed)):
        raise UsageError(
            f"{name} must be seconds, {'0 or more' if zero_allowed else 'above 0'}; got {value!r}"
        )
    return float(value)


class Client:
    """Building one only reads the robot's description. `connect` takes the lease."""

    unattended = False
    """Set by a run, whose resets are no person's decision."""

    def __init__(
        self,
        address: str,
        episode_duration_s: float | None = None,
        episode_cooldown_s: float | None = None,
        token: str | None = None,
        tls_ca: str | os.PathLike | None = None,
        jpeg_quality: int | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        if jpeg_quality is not None and (type(jpeg_quality) is not int or not 0 <= jpeg_quality <= 100):
            raise UsageError(f"jpeg_quality must be 1 to 100, or 0 for lossless; got {jpeg_quality!r}")
        self._link = address, token, tls_ca
        self._timeout_s = seconds("timeout_s", timeout_s) or 30.0
        self._call_s = min(self._timeout_s, CALL_TIMEOUT_S)
        self._quality = jpeg_quality
        self._settings = pb.Change(timing=_timing(episode_duration_s, episode_cooldown_s, "episode_"))
        self._session: Session | None = None
        self._finalizer: weakref.finalize | None = None
        self.description = self.call("Describe")
        self.observation_space = read_space(self.description.observation_space)
        self.action_space = read_space(self.description.action_space)
        self.codec = ObservationCodec(self.observation_space)
        self._actions = ActionCodec(self.action_space)
        self._has_joints, self._hz = bool(self.description.joint_names), self.description.control_hz
        self._camera: str | None = None
        self._rows = RowReader(self.codec)
        self._has_teleop, self._hand_alone = self.description.teleop, False
        self._boot_id = ""
        self._episode = self._observation = 0
        self._sent: list[np.ndarray] | None = None
        self._sent_at = 0.0
        self._early_statuses: list[tuple[Mapping[str, float], str]] = []
        self._warned: set[str] = set()
        self.rate = RateMeter(self._hz)
        self._rewards_success, self._takes_labels = self.description.operator_reward, self.description.labels
        self._corrections: dict[str, dict[str, Any]] = {}
        self._revision = self._fetched_revision = 0

    @property
    def connected(self) -> bool:
        return self._session is not None and self._session.lost is None

    def call(self, name: str) -> Any:
        """A call that needs no lease, on a new connection: it works whatever state the session is in."""
        with Connection(*self._link) as connection:
            return connection.call(name, timeout_s=self._call_s)

    def connect(self) -> None:
        old, self._session = self._session, None
        if old is not None:
            old.close()
        session = Session(Connection(*self._link), Connection(*self._link))
        self._rows = RowReader(self.codec)
        session.on_row = self._rows.add
        connect = pb.Request.Connect(
            name=own_name(),
            replaces=old and old.lease,
            jpeg_quality=self._quality,
            settings=self._settings,
            unattended=self.unattended,
            knows_hand=True,
        )
        try:
            session.send(pb.Request(connect=connect), self._call_s)
            reply, _ = session.receive()
            session.lease = reply.lease
            needs = {"ticks": self._settings.ticks, "teleop": self._hand_alone}
            for field in (*_SAME_ROBOT, *_SAME_SCORES, *filter(needs.get, needs)):
                if getattr(reply.description, field) != getattr(self.description, field):
                    raise RobotError(f"the server now has another robot: its {field} changed", "changed")
            status = session.control.call("Heartbeat", pb.Holder(lease=reply.lease))
            self._warn_of_caps(self._settings.timing, status)
        except BaseException:
            session.close()
            raise
        self._session, self._boot_id = session, reply.description.boot_id
        self._has_teleop, self._takes_labels = reply.description.teleop, reply.description.labels
        self._fetched_revision = -1 if old else self._fetched_revision  # a new server counts anew
        if self._finalizer:
            self._finalizer.detach()
        self._finalizer = weakref.finalize(self, session.end)  # a forgotten client must not keep the robot
        while self._early_statuses:
            self.push_status(*self._early_statuses.pop(0))

    def reset(self, seed: int | None, options: Mapping[str, Any] | None = None, **tags: str) -> Result:
        """`tags` are the episode's `name`, its `key` and its `scene`."""
        if tags.get("scene") and not self._takes_labels:
            self._warn_once(
                {"the robot's server is too old to ask the operator for the same scene; upgrade it"}
            )
        result = self._reset(seed, options, **tags)
        self._rows.clear()
        result.info.pop("ticks", None)
        return result

    def _reset(
        self,
        seed: int | None,
        options: Mapping[str, Any] | None,
        name: str = "",
        key: str = "",
        scene: str = "",
    ) -> Result:
        tags = {"name": name, "key": opaque(key), "scene": opaque(scene)}
        request = pb.Request(reset={**tags, "hand_alone": self._hand_alone})
        request.reset.seed = "" if seed is None else str(int(seed))
        request.reset.options = "" if options is None else write_mapping(options) or "{}"
        if self._session is not None and self.connected and not self._session.expecting:
            try:
                return self._exchange(request)
            except RobotError as error:
                # A lease that lapsed unnoticed: no episode has begun, so nothing can repeat.
                if error.code != "lost" or time.monotonic() - self._sent_at > 0.5:
                    raise
        self.connect()
        return self._exchange(request)

    def send(self, actions: Tree, single: bool, prefetch_rows: int = 0) -> None:
        columns = self._actions.columns(actions, single)
        if self._hand_alone:  # only the number of rows counts, but they must pass the server's checks
            columns = [np.broadcast_to(bounds(self.action_space)[0], columns[0].shape)]
        request = pb.Request()
        chunk = request.chunk
        chunk.boot_id, chunk.episode, chunk.observation = self._boot_id, self._episode, self._observation
        chunk.lead = int(prefetch_rows)
        self._actions.write(chunk, columns)
        rows = len(columns[0]) if columns[0].ndim else 0
        self._send(request, rows / self._hz)
        self._sent = columns

    def conclude(self) -> None:
        """In place of `send`."""
        self._send(pb.Request(conclude=pb.Request.Empty()))

    def step(self, actions: Tree, single: bool) -> Result:
        return self._reply_to(lambda: self.send(actions, single))

    def observe(self) -> Result:
        return self._exchange(pb.Request(observe=pb.Request.Empty()))

    def receive(self) -> Result:
        session, began = self._live(), time.perf_counter()
        reply, blobs = session.receive()
        waited = time.perf_counter() - began
        record("network", max(0.0, min(waited, time.monotonic() - self._sent_at - reply.server_s)))
        if self._sent is not None:
            record("motion", max(0.0, reply.motion_s))
        if reply.approval_s > 0:
            record("approval", reply.approval_s)
        observation = self.codec.decode(blobs, reply.jpegs)
        self._episode, self._observation = reply.episode, reply.observation
        if self._has_joints:
            self.rate.add(reply)
            self._pass_on_warnings(reply)
        info = self._info(reply, blobs)
        if self._settings.ticks:
            info["ticks"] = self._ticks(reply, info)
        result = Result(observation, reply.reward, reply.terminated, reply.truncated, info, reply.ticks)
        if reply.terminated or reply.truncated:
            self._take_label(result, reply)
        if self._rewards_success:
            reward_success(result)
        return result

    def review(self) -> None:
        """Give the operator a moment to correct the last label."""
        if self._takes_labels and self._session and self.connected and not self._session.expecting:
            self._send(pb.Request(review=pb.Request.Empty()))
            self._revision = self._session.receive()[0].label_revision

    def corrections(self, keys: Iterable[str], ask: bool) -> dict[str, dict[str, Any]]:
        """The labels under these keys that changed after their episodes ended. Needs no lease.

        Without `ask`, the server is asked only if its last reply told of a change.
        """
        if self._takes_labels and (ask or self._revision != self._fetched_revision):
            with Connection(*self._link) as connection:
                told = connection.call("Describe", pb.Caller(corrections=True), self._call_s)
            self._corrections = {one.key: read_label(one, self.description) for one in told.corrections}
            self._revision = self._fetched_revision = told.label_revision
        known = self._corrections
        return {key: known[opaque(key)] for key in keys if opaque(key) in known} if known else {}

    def change(self, lasting: bool, **fields: Any) -> None:
        """Tell the server, and with `lasting` every later one. A lasting change waits for a connection."""
        try:
            change = pb.Change(**fields)
        except (TypeError, ValueError) as error:
            raise RobotError(f"cannot send {', '.join(fields)}: {error}", "invalid") from None
        session = self._session
        try:
            if session is not None or not lasting:
                session = self._live()
                change.lease = session.lease
                self._warn_of_caps(change.timing, session.control.call("Update", change, self._call_s))
        except RobotError as error:
            lasting = lasting and error.code == "lost"
            raise
        finally:
            if lasting:
                self._settings.MergeFrom(change)

    def set_timing(self, duration_s: float | None, cooldown_s: float | None) -> None:
        self.change(True, timing=_timing(duration_s, cooldown_s, ""))

    def request_frames(self, camera: str, interval: int) -> None:
        self.codec.camera(camera)
        if type(interval) is not int or interval < 1:
            raise UsageError(
                f"the frame interval must be a whole number of ticks, 1 or more; got {interval!r}"
            )
        self._camera = camera
        self.change(True, frames={"camera": camera, "interval": interval})

    def request_ticks(self) -> None:
        if not self.description.ticks:
            raise UsageError(
                f"the robot at {self._link[0]} can't be recorded: its server is too old to send each "
                "tick's observation; upgrade Rollwright on the robot's machine"
            )
        self.change(True, ticks=True)

    def hand_over(self) -> None:
        """From the next reset on."""
        if not self.description.teleop:
            old = "" if self.description.ticks else "upgrade Rollwright on the robot's machine, and "
            raise UsageError(
                f"nobody can act: `policy: {{type: operator}}` needs a teleop, and the robot at "
                f"{self._link[0]} has none; {old}set `teleop` in its robot file"
            )
        self._hand_alone = True

    def push_progress(self, finished: int, total: int, successes: int | None) -> None:
        self._settings.ClearField("progress")  # a merge would keep an old number in place of a 0
        self.change(True, progress={"finished": finished, "total": total, "successes": successes})

    def push_status(self, values: Mapping[str, float], text: str) -> None:
        if not self._boot_id:  # the first connection brings it, before any move
            self._early_statuses.append((dict(values), text))
            return
        try:
            self.change(False, status={"values": {str(k): float(v) for k, v in values.items()}, "text": text})
        except (RobotError, TypeError, ValueError) as error:
            warnings.warn(f"the status did not reach the robot's console: {error}", stacklevel=3)

    def close(self) -> Any:
        """Give the robot up, wait until it is parked, and return its status.

        A link that is lost leaves parking to the server, and gives None.
        """
        session, self._session = self._session, None
        if session is None:
            return None
        with contextlib.closing(session):
            try:
                if session.lost:
                    raise session.lost
                status = session.control.call("Leave", pb.Holder(lease=session.lease), self._call_s)
                parking = status.state == "parking"
                while status.state == "parking":  # the server bounds this, and ends it with a fault
                    time.sleep(0.02)
                    status = session.control.call("Describe", timeout_s=self._call_s).status
                if parking and status.detail:
                    warnings.warn(f"the arm is not parked ({status.state}: {status.detail})", stacklevel=3)
                return status
            except RobotError as error:
                if self.description.hardware:
                    warnings.warn(f"the arm may not be parked: {error}", stacklevel=3)
                return None

    def _live(self) -> Session:
        if self._session is None:
            raise RobotError("not connected to the robot; call reset()", "lost")
        return self._session

    def _send(self, request: Any, motion_s: float = 0.0) -> None:
        session = self._live()
        if session.expecting:
            session.end(RobotError("the last call was interrupted; reset() connects again", "lost"))
        self._sent, self._sent_at = None, time.monotonic()
        session.send(request, self._timeout_s + motion_s)

    def _exchange(self, request: Any) -> Result:
        return self._reply_to(lambda: self._send(request))

    def _reply_to(self, send: Callable[[], None]) -> Result:
        try:
            send()
            return self.receive()
        except BaseException:  # an interrupt may also come between a request and the wait for its reply
            if self._session is not None:
                self._session.abandon()
            raise

    def _take_label(self, result: Result, reply: Any) -> None:
        if reply.label_pending:
            self._send(pb.Request(label=pb.Request.Empty()))
            reply, _ = self._live().receive()
            record("approval", reply.server_s)
            result.info.pop("is_success", None)
            if reply.HasField("success"):
                result.info["is_success"] = reply.success
        self._revision = reply.label_revision
        if reply.HasField("label"):
            apply_label(result, read_label(reply.label, self.description))

    def _info(self, reply: Any, blobs: list[Any]) -> dict[str, Any]:
        info = read_mapping(reply.info) if reply.info else {}
        if reply.observation_age_s:
            info["observation_age_s"] = reply.observation_age_s
        if self._sent is None and not reply.ticks and not reply.end_reason:
            return info
        if self._has_joints:
            info["executed"], info["clamped"] = read_array(reply.executed), reply.clamped
            if self._has_teleop:
                info["intervention"] = np.array(reply.intervention, bool)
        else:
            ran, layout = [column[: reply.ticks].copy() for column in self._sent or ()], self._actions.layout
            info["executed"] = np.empty(0) if not ran else ran[0] if layout.is_leaf else layout.unflatten(ran)
        if not reply.HasField("reward"):
            info["reward_missing"] = True
        if reply.HasField("success"):
            info["is_success"] = reply.success
        if reply.end_reason:
            info["end_reason"] = reply.end_reason
        if reply.end_reason not in _PLAYED_OUT:
            info["cut_short"] = True
        if reply.fault:
            info["fault"] = reply.fault
        if (path := self._camera) is not None and reply.ticks:
            index = self.codec.camera(path)
            stored = [*blobs[len(self.codec.sizes) :], blobs[index]]
            info["frames"] = {path: [self.codec.from_raw(index, blob) for blob in stored]}
            if reply.frames_skipped:
                warnings.warn(
                    "the robot's camera is too slow for the frame interval, and skips some", stacklevel=4
                )
        return info

    def _ticks(self, reply: Any, info: Mapping[str, Any]) -> Ticks:
        ticks = self._rows.take(reply, info["executed"] if reply.ticks else self._actions.layout.zeros(0))
        if self._rows.repeated:
            self._warn_once({"some rows repeat the observation before, since the robot's observe() was late"})
        return ticks

    def _pass_on_warnings(self, reply: Any) -> None:
        texts = set(reply.warnings)
        if self.description.hardware and reply.ticks and reply.HasField("reward") and not reply.clock_s:
            texts.add("this server counts no reward while the arm waits for the policy; upgrade it")
        self._warn_once(texts)

    def _warn_once(self, texts: set[str]) -> None:
        for text in sorted(texts - self._warned):
            _log.warning("%s", text, extra=FOR_OPERATOR)
        self._warned |= texts

    def _warn_of_caps(self, asked: Any, status: Any) -> None:
        for field in ("duration_s", "cooldown_s"):
            if asked.HasField(field) and getattr(asked, field) != getattr(status, field):
                granted = f"{getattr(status, field):g}, in place of {getattr(asked, field):g}"
                warnings.warn(f"the robot file limits the episode's {field} to {granted}", stacklevel=4)


def _timing(duration_s: float | None, cooldown_s: float | None, prefix: str) -> Any:
    return pb.Timing(
        duration_s=seconds(f"{prefix}duration_s", duration_s),
        cooldown_s=seconds(f"{prefix}cooldown_s", cooldown_s, zero_allowed=True),
    )
