"""The safety logic, as a state machine with no threads, sockets, clock or driver.

Events come in as calls, with the time. Motion goes out only as the `Order` that `tick` returns; replies
and notes gather in `outbox`. This class holds the state and what each tick does with it; `Machine`
adds what clients and the operator can ask.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.arm import Arm, ArmFault
from rollwright.robot.safety.episode import Episode, Timing
from rollwright.robot.safety.lease import Lease
from rollwright.robot.safety.messages import (
    LEASE_S,
    Answer,
    FrameDue,
    Note,
    Order,
    Outcome,
    Prompt,
    Report,
    Rules,
)

Phase = Literal["idle", "powering", "homing", "running", "parking"]


class Core:
    def __init__(self, rules: Rules, boot_id: str, stopped: str | None = None) -> None:
        self.rules = rules
        self.boot_id = boot_id
        self.arm = Arm(rules.limits, rules.control_hz) if rules.limits else None
        self.timing = Timing(rules)
        self.outbox: list[Answer | FrameDue | Note] = []
        self.phase: Phase = "idle"
        self.stopped = stopped
        """Who stopped the robot, until it is released."""
        self.fault: str | None = None
        self.halt_confirmed = False
        """Whether a tick has begun since the last stop, so that no order is under way."""
        self.runs_paused = False
        """Whether unattended clients wait for a person's word, which a release is not."""
        self.closing = False
        self.lease: Lease | None = None
        self.episode: Episode | None = None
        self.episodes = 0
        """How many have ended after at least one action."""
        self.prompt: Prompt | None = None
        self.label: bool | None = None
        self.position: np.ndarray | None = None
        self.held: np.ndarray | None = None
        """What motors that we have not powered say that they hold."""
        self.under_way: Order | None = None
        self._prompts = self._resets = 0
        self._now: float | None = None
        self._cooling_since: float | None = None
        self._cut_torque = self._has_runs = False

    @property
    def halted(self) -> bool:
        return self.stopped is not None or self.fault is not None

    @property
    def powered(self) -> bool:
        return self.arm is not None and self.arm.torque is True

    def cooldown_left(self, now: float) -> float:
        return (
            0.0
            if self._cooling_since is None
            else max(0.0, self._cooling_since + self.timing.cooldown_s - now)
        )

    def poll(self, now: float) -> None:
        """Let time pass. Every event does this first, so that nothing acts on a lapsed lease or clock."""
        elapsed, self._now = 0.0 if self._now is None else now - self._now, now
        if self._cooling_since is not None:
            if self.phase == "parking":
                self._cooling_since = now
            elif not self.cooldown_left(now):
                self._cooling_since = None
        lease, episode = self.lease, self.episode
        if lease is None:
            return
        if now - lease.heard_at > LEASE_S:
            self._lose_client(now, "its heartbeats stopped")
        elif self.prompt is not None and self.prompt.kind == "chunk" and episode:
            episode.report.approval_s += elapsed
        elif self.phase == "running" and episode and episode.started:
            if episode.rows and lease.waiting:
                episode.report.motion_s += elapsed
            if (self.rules.paced or self.arm is None) and (episode.rows or not lease.learning):
                episode.used_s += elapsed
            self._check_clock(now, episode)

    def tick(
        self, now: float, position: np.ndarray | None, held: np.ndarray | None = None, unreadable: str = ""
    ) -> Order | None:
        """Decide one tick from the measured pose. Follow an order with `done` or `failed`."""
        self.poll(now)
        self.position, self.held = position, held
        self.halt_confirmed = self.halted
        try:
            if self._cut_torque and self.arm:
                self._cut_torque, self.arm.torque = False, False
                self.under_way = Order(torque=False)
            elif not self.halted:
                if (
                    self.arm
                    and position is None
                    and (self.powered or self.phase != "idle" or self._resetting)
                ):
                    raise ArmFault(f"the driver's position() is invalid: {unreadable}")
                self.under_way = self._decide(now)
        except ArmFault as fault:
            self.report_fault(now, str(fault))
        return self.under_way

    def done(self, now: float, outcome: Outcome | None = None) -> None:
        """The order has been carried out. A row of a chunk has an outcome."""
        self.poll(now)
        order, self.under_way = self.under_way, None
        episode, lease = self.episode, self.lease
        if order and order.torque is not None:
            self._note("torque", on=order.torque)
        if not (order and outcome and episode and lease) or episode.closed:
            return
        episode.count(order, outcome)
        if self.arm and not self.rules.paced:
            episode.used_s += 1 / self.rules.control_hz
        if outcome.terminated or outcome.truncated:
            self._finish(now, "success" if self.arm else "")
        self._check_clock(now, episode)
        self._report_if_due(now)
        ran = len(episode.report.executed)  # 0 after a report, whose observation is the last frame
        if lease.frame_interval and ran and ran % lease.frame_interval == 0:
            self.outbox.append(FrameDue(lease.id))

    def failed(self, now: float, message: str) -> None:
        """The driver raised, and the order may or may not have taken effect."""
        order, self.under_way = self.under_way, None
        if self.arm is None:  # an env's exception is its client's matter, as it would be locally
            self._note("env_error", message=message)
            self._answer(RobotError(message))
            self._interrupt(now, "fault")
            return
        if order and order.torque is not None:
            self.arm.torque = None
        elif order and order.target is not None:
            self.arm.doubt_command()
        self.report_fault(now, message)

    def report_fault(self, now: float, message: str) -> None:
        if self.fault is None:
            self.fault = message
            self._note("fault", message=message)
        self._interrupt(now, "fault")

    def halt_error(self) -> RobotError:
        if not self.halted:
            return RobotError(
                "runs are paused since the robot was halted or parked; once everyone is clear of the arm, "
                "press g at its console or use `rollwright release --let-runs-move`",
                "halted",
            )
        what = f"was stopped by {self.stopped}" if self.stopped else f"holds after a fault: {self.fault}"
        return RobotError(f"the robot {what}; lift the halt with `rollwright release`", "halted")

    @property
    def _resetting(self) -> bool:
        return self.lease is not None and self.lease.scene is not None

    def _decide(self, now: float) -> Order | None:
        arm, position, episode = self.arm, self.position, self.episode
        if arm and arm.torque and position is not None:
            arm.watch(position)
        if self.phase == "idle":
            return self._prepare(now, self.lease) if self.lease and self._resetting else None
        if self.phase == "running" and episode:
            if not episode.rows:
                return None
            episode.started = True
            row = episode.rows.popleft()
            target, clamped = arm.follow(row) if arm else (row, False)
            return Order(target=target, is_row=True, clamped=clamped)
        if arm and position is not None:
            if not arm.torque:
                order = Order(target=arm.power(position, self.held), torque=True)
                arm.head_home()
                self._enter("homing" if self.phase == "powering" else self.phase)
                return order
            if (target := arm.step_home()) is not None or not arm.arrived(position):
                return Order(target=target)
            if self.phase == "parking":
                arm.torque = False
                self._enter("idle")
                return Order(torque=False)
        self._resets += 1
        self.episode = Episode(self._resets, Report(self._resets))
        self._enter("running")
        self._answer(self.episode.take_report(now))
        return None

    def _prepare(self, now: float, lease: Lease) -> Order | None:
        """The way to a new episode: park, cool down, wait for the operator, then set the scene."""
        rules = self.rules
        if self.prompt is not None:
            return None
        approved = rules.approve == "never" or lease.may_home
        if self.powered and not approved:
            self._ask("park")
        elif self.powered:
            lease.may_park = True
            self._park()
        elif not self.cooldown_left(now):
            moved_by_hand = self.arm is not None and not self.arm.limits.at_home(self.position)
            unapproved = rules.approve != "never" and (
                not approved or moved_by_hand or rules.approve == "every"
            )
            scene_used = rules.wait_for_scene and (self.episodes > 0 or rules.approve != "never")
            if lease.may_start or not (unapproved or scene_used):
                scene, lease.scene, lease.may_start, lease.may_park = lease.scene, None, False, True
                self._enter("powering")
                return Order(scene=scene)
            self._ask("start")
        return None

    def _check_clock(self, now: float, episode: Episode) -> None:
        duration_s = self.timing.duration_s
        if not episode.over and duration_s is not None and episode.used_s >= duration_s - 1e-9:
            self._cooling_since = now
            self._finish(now, "time_limit")

    def _finish(self, now: float, reason: str) -> None:
        """The episode has run its course."""
        if self.phase == "running" and self.episode:
            self.episode.report.label_pending = self.rules.ask_success
            self._end_episode(now, reason)
            self._park()
            if self.rules.ask_success:
                self.label = None
                self._ask("label")

    def _interrupt(self, now: float, reason: str) -> None:
        """Drop every plan and approval. The arm holds where it is."""
        self._withdraw(reason)
        self._end_episode(now, reason)

    def _withdraw(self, reason: str) -> None:
        """Take back the open question and the approvals, and turn down a reset that waits."""
        self.prompt = None
        if self.halted or reason == "parked":
            self._pause_runs()
        if lease := self.lease:
            lease.distrust()
            if lease.waiting == "label":
                self._answer(None)
            elif lease.waiting == "reset":
                self._answer(self.halt_error() if self.halted else RobotError(f"no reset: {reason}", reason))

    def _pause_runs(self) -> None:
        """Hardware that was halted or sent home may have hands on it, so no run moves it again unasked:
        neither the one that holds it, nor one that is reconnecting or next in line."""
        if not (self.rules.hardware and self._has_runs):
            return
        if self.lease and self.lease.unattended:
            self.lease.may_park = False
        if self.rules.approve == "never" and not self.runs_paused:  # other modes ask the operator anyway
            self.runs_paused = True
            self._note("pause")

    def _end_episode(self, now: float, reason: str) -> None:
        episode = self.episode
        if self.lease:
            self.lease.unapproved = None
        if episode and not episode.over:
            episode.over, self.prompt = True, None
            episode.rows.clear()
            report = episode.report
            report.truncated |= not report.terminated
            report.end_reason, report.fault = reason, self.fault or ""
            if episode.started:
                self.episodes += 1
                self._note(
                    "episode_end", episode=self.episodes, reason=reason or "done", used_s=episode.used_s
                )
        self._enter("idle")
        self._report_if_due(now)

    def _report_if_due(self, now: float) -> None:
        lease, episode = self.lease, self.episode
        if not (lease and episode) or lease.waiting != "chunk" or lease.unapproved:
            return
        if self.under_way and self.under_way.is_row:
            if self.fault is None:
                return  # `done` will count that row, and come back here
            episode.report.reward = None  # the driver hangs in it
        if len(episode.rows) <= episode.lead:
            self._answer(episode.take_report(now))

    def _lose_client(self, now: float, why: str, park: bool | None = None) -> None:
        lease, was_parking = self.lease, self.phase == "parking"
        if lease is None:
            return
        self._note("disconnect", client=lease.client, why=why)
        self._answer(RobotError(f"this client lost the robot: {why}", "lost"))
        self.prompt = None
        if not was_parking:
            self._interrupt(now, "disconnected" if park is None else "closed")
            if lease.may_park and (self.rules.park_on_disconnect if park is None else park):
                self._park()
        self.lease = self.episode = None
        if self.powered and self.phase != "parking" and not self.halted:
            self._note("warning", message="the arm holds where it is; h or Ctrl+C parks it")

    def _park(self) -> None:
        if self.arm and self.powered and not self.halted and self.phase != "parking":
            self.arm.head_home()
            self._enter("parking")

    def _ask(self, kind: Literal["park", "start", "chunk", "label"], rows: Any = ()) -> None:
        self._prompts += 1
        start = self.arm.target if self.arm and self.powered else self.position
        self.prompt = Prompt(self._prompts, kind, start, rows)
        self._note("prompt", number=self._prompts, kind=kind)

    def _enter(self, phase: Phase) -> None:
        if phase != self.phase:
            self.phase = phase
            self._note("state", state=phase)

    def _answer(self, content: Report | RobotError | bool | None) -> None:
        if self.lease and self.lease.waiting:
            self.lease.waiting = self.lease.scene = None
            self.outbox.append(Answer(self.lease.id, content))

    def _note(self, event: str, **details: Any) -> None:
        self.outbox.append(Note(event, details))
