"""The server's side of one client's session: requests in, replies out."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import JPEG_QUALITY, ActionCodec
from rollwright.robot.protocol.v1 import (
    MAX_NAME,
    MAX_REPLY_BYTES,
    MAX_TEXT,
    MAX_VALUES,
    pack_reply,
    pb,
    refusal,
)
from rollwright.robot.protocol.wire import read_mapping, write_array, write_mapping
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Chunk, ClientSettings, Progress, Report, Scene
from rollwright.robot.server.answer_queue import AnswerQueue, Row
from rollwright.robot.server.archive import FrameArchive
from rollwright.robot.server.backends import Capture
from rollwright.robot.server.control_loop import ControlLoop
from rollwright.robot.server.labels import add_label
from rollwright.robot.server.scenes import Scenes
from rollwright.text import printable


def shown_name(name: str) -> str:
    """A client's name also reaches other clients' terminals, in refusals."""
    return printable(name[:MAX_NAME]) or "a client"


class ClientSession:
    """A client that holds, or held, the lease."""

    def __init__(self, loop: ControlLoop, description: Any, archive: FrameArchive | None) -> None:
        self.lease = secrets.token_hex(16)
        self.last_held = time.monotonic()
        self._loop = loop
        self._description = description
        self._archive = archive
        self._codec = loop.backend.codec
        self._actions = ActionCodec(loop.backend.device.action_space, loop.rules.limits)
        self._queue = AnswerQueue(self._codec)
        self._row_leaves: list[np.ndarray] = []
        self._quality = 0
        self._camera: int | None = None
        self._settings = ClientSettings()
        self._changing = threading.Lock()
        self._halt_told = ""
        self._scenes = Scenes(self._codec, loop.note)
        self._new_scene = ""  # the name of the latest reset's, if that is its first episode

    def replies_to(self, request: Any) -> Iterator[bytes]:
        """The reply, after any rows: those go out as they run, so no message grows with a chunk's length."""
        began = time.monotonic()
        reply, blobs = pb.Reply(sequence=request.sequence), []
        try:
            kind = request.WhichOneof("kind")
            if kind == "connect":
                self._connect(request.connect, reply)
            else:
                self._ask(kind, request)
                while isinstance(item := self._queue.take(), Row):
                    yield self._row_message(request.sequence, item)
                content, capture, frames = item
                if isinstance(content, RobotError):
                    raise content
                if capture is not None:
                    blobs = self._report(reply, content, capture, frames, kind == "reset")
                else:
                    add_label(reply, content, self._loop.snapshot())
        except RobotError as error:
            if str(error) != self._halt_told:  # a waiting run asks several times a second
                self._loop.note("refusal", code=error.code, message=str(error))
            self._halt_told = str(error) if error.code == "halted" else ""
            reply, blobs = pb.Reply(sequence=request.sequence, refusal=refusal(error)), []
        reply.server_s = time.monotonic() - began
        yield pack_reply(reply, blobs)

    def depart(self) -> None:
        self._loop.send(Machine.drop, self.lease, "its connection closed")
        self._loop.answer_queues.pop(self.lease, None)

    def apply(self, change: Any, anew: bool = False) -> None:
        """Take a Change, whole or not at all."""
        timing = change.timing
        duration_s = timing.duration_s if timing.HasField("duration_s") else None
        cooldown_s = timing.cooldown_s if timing.HasField("cooldown_s") else None
        values, text = dict(change.status.values), change.status.text
        camera = self._codec.camera(change.frames.camera) if change.HasField("frames") else None
        if duration_s is not None and not 0 < duration_s < math.inf:
            raise RobotError(
                f"the episode's duration must be finite and above 0, got {duration_s}", "invalid"
            )
        if cooldown_s is not None and not 0 <= cooldown_s < math.inf:
            raise RobotError(f"the cooldown must be finite and at least 0, got {cooldown_s}", "invalid")
        if max(len(change.task), len(text)) > MAX_TEXT:
            raise RobotError(f"a task or a status text may have at most {MAX_TEXT} characters", "invalid")
        if len(values) > MAX_VALUES or any(len(name) > MAX_NAME for name in values):
            raise RobotError(f"at most {MAX_VALUES} values, with names of {MAX_NAME} characters", "invalid")
        with self._changing:
            settings, now = self._settings, time.monotonic()
            if change.HasField("task"):
                settings = settings._replace(task=change.task)
            if camera is not None:
                settings = settings._replace(frame_interval=max(1, change.frames.interval))
            if change.HasField("progress"):
                told = change.progress
                successes = told.successes if told.HasField("successes") else None
                settings = settings._replace(progress=Progress(told.finished, told.total, successes))
            if change.HasField("status"):
                merged = {pushed[0]: pushed for pushed in settings.values}
                merged |= {name: (name, values[name], now) for name in sorted(values)}
                latest = tuple(merged.values())[-MAX_VALUES:]
                settings = settings._replace(values=latest, text=(text, now) if text else None)
            if anew or change.HasField("timing"):
                self._loop.apply(Machine.set_timing, self.lease, duration_s, cooldown_s, anew)
            learning = change.learning if change.HasField("learning") else None
            self._loop.apply(Machine.configure, self.lease, settings, learning)
            self._settings, self._camera = settings, self._camera if camera is None else camera
            if change.HasField("ticks"):
                self._queue.wants_rows = change.ticks
        if self._archive and change.HasField("status"):
            self._archive.add_status(values, text)

    def _connect(self, connect: Any, reply: Any) -> None:
        loop = self._loop
        if connect.jpeg_quality > 100:
            raise RobotError(
                f"jpeg_quality must be 0 (lossless) to 100, got {connect.jpeg_quality}", "invalid"
            )
        name = shown_name(connect.name)
        loop.apply(
            Machine.connect, self.lease, name, connect.replaces, connect.unattended, connect.knows_hand
        )
        loop.answer_queues[self.lease] = self._queue
        self._settings, self._camera = ClientSettings(), None
        try:
            self.apply(connect.settings, anew=True)
        except RobotError:
            self.depart()
            raise
        default = JPEG_QUALITY if loop.rules.hardware else 0
        self._quality = connect.jpeg_quality if connect.HasField("jpeg_quality") else default
        reply.lease = self.lease
        reply.description.CopyFrom(self._description)

    def _ask(self, kind: str | None, request: Any) -> None:
        loop, turn = self._loop, (self.lease, request.sequence)
        if kind == "chunk":
            sent = request.chunk
            chunk = Chunk(self._actions.read(sent), sent.boot_id, sent.episode, sent.observation, sent.lead)
            if self._camera is not None:
                self._check_room(len(chunk.rows), self._camera)
            loop.send(Machine.submit, *turn, chunk)
        elif kind == "reset":
            loop.send(Machine.reset, *turn, self._scene(request.reset))
        elif kind == "observe":
            loop.send(Machine.observe, *turn)
        elif kind == "conclude":
            loop.send(Machine.conclude, *turn)
        elif kind in ("label", "review"):
            loop.send(Machine.await_label, *turn, kind == "review")
        else:
            raise RobotError("this server does not know that request; upgrade it", "invalid")

    def _scene(self, reset: Any) -> Scene:
        seed = reset.seed
        if seed and not (seed.isascii() and seed.isdecimal() and len(seed) <= 100):
            raise RobotError(f"the seed must be a whole number of at least 0, got {seed!r:.50}", "invalid")
        if len(reset.key) > MAX_NAME:
            raise RobotError(f"an episode's key may have at most {MAX_NAME} characters", "invalid")
        options = read_mapping(reset.options) if reset.options else None
        shared = self._scenes.find(reset.scene) if reset.scene else None
        name = printable(reset.name[:MAX_NAME])
        # The first episode comes again after a void, which may well have been for its scene.
        self._new_scene = reset.scene if shared and shared.episode in ("", name) else ""
        return Scene(int(seed) if seed else None, options, name, reset.hand_alone, reset.key, shared)

    def _check_room(self, rows: int, camera: int) -> None:
        size = sum(self._codec.sizes) + rows // self._settings.frame_interval * self._codec.sizes[camera]
        if size > MAX_REPLY_BYTES * 0.95:
            raise RobotError(
                f"chunk refused: its frames would take {size >> 20} MiB, and a reply may have "
                f"{MAX_REPLY_BYTES >> 20}; send fewer rows or raise the frame interval",
                "invalid",
            )

    def _report(
        self, reply: Any, report: Report, capture: Capture, earlier: list[Capture | None], is_reset: bool
    ) -> list[Any]:
        limits, camera = self._loop.rules.limits, self._camera
        frames = [frame()[0][camera] for frame in earlier if frame and camera is not None]
        leaves, info = capture()
        reply.episode, reply.observation = report.episode, report.observation
        reply.ticks = len(report.executed)
        reply.motion_s, reply.approval_s = report.motion_s, report.approval_s
        if report.reward is not None and self._loop.backend.rewards:  # else even no rows' sum is unknown
            reply.reward = report.reward
        if report.success is not None:
            reply.success = report.success
        if report.terminated or report.truncated:
            reply.terminated, reply.truncated = report.terminated, report.truncated
            reply.end_reason, reply.label_pending = report.end_reason, report.label_pending
            reply.fault = report.fault.encode(errors="backslashreplace").decode()
            add_label(reply, report.label, self._loop.snapshot())
        if is_reset and self._new_scene:
            self._scenes.keep(self._new_scene, report.name, leaves)
        if limits is not None:
            reply.clamped, reply.waiting_ticks = report.clamped, report.waiting_ticks
            reply.clock_s, reply.longest_gap_s = report.clock_s, report.longest_gap_s
            reply.observation_age_s = report.observation_age_s
            reply.warnings.extend(map(printable, report.warnings))
            write_array(reply.executed, np.array(report.executed, limits.dtype).reshape(-1, len(limits.low)))
        if info and (report.executed or is_reset or limits is not None):
            reply.info = write_mapping(info)
        if self._loop.rules.teleop:
            reply.intervention.extend(report.intervention)
        if self._queue.wants_rows:
            self._add_ticks(reply, report)
        if camera is not None:
            reply.frames_skipped = len(earlier) - len(frames)
            if self._archive and (report.executed or is_reset):
                self._archive.add_frames([*frames, leaves[camera]], self._settings.task, is_reset)
        return self._encode(reply, [*leaves, *frames])

    def _add_ticks(self, reply: Any, report: Report) -> None:
        reply.rewards.extend(math.nan if reward is None else reward for reward in report.rewards)
        if (limits := self._loop.rules.limits) is not None:
            absent = np.full_like(limits.low, np.nan)
            rows = [absent if row is None else row for row in report.proposed]
            write_array(reply.proposed, np.array(rows, limits.dtype).reshape(-1, len(absent)))

    def _row_message(self, sequence: int, row: Row) -> bytes:
        leaves, before = row.sample.leaves, self._row_leaves
        repeats = [index for index, leaf in enumerate(before) if leaf is leaves[index]]
        self._row_leaves = leaves
        reply = pb.Reply(
            sequence=sequence, row=pb.Row(time=row.time, taken_at=row.sample.taken_at, repeats=repeats)
        )
        sent = [np.empty(0) if index in repeats else leaf for index, leaf in enumerate(leaves)]
        return pack_reply(reply, self._encode(reply, sent))

    def _encode(self, reply: Any, leaves: list[np.ndarray]) -> list[Any]:
        cameras = self._codec.cameras if self._quality else ()
        jpegs = [index for index in cameras if index != self._camera and leaves[index].size]
        reply.jpegs.extend(jpegs)
        return self._codec.encode(leaves, jpegs, self._quality)
