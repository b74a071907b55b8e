"""The robot's safety logic: one state machine, with no thread, socket, clock or driver.

Each public method is an event, and takes the time. Motion comes out only as the `Command` that `tick`
returns. Answers and notes come out of `take_outputs`, and all else is read from a `snapshot`.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.arm import Arm, ArmFault
from rollwright.robot.safety.episode import Clock, EpisodeProgress, Stage
from rollwright.robot.safety.lease import Approved, Lease
from rollwright.robot.safety.messages import (
    LEASE_S,
    Answer,
    Chunk,
    ClientSettings,
    Command,
    FrameDue,
    Halt,
    LastObservationDue,
    Note,
    Output,
    Prompt,
    Question,
    Reading,
    Report,
    SafetyRules,
    Scene,
    Source,
    TickResult,
)
from rollwright.robot.safety.shown import Shown
from rollwright.robot.safety.snapshot import Snapshot
from rollwright.robot.safety.states import ACTIVE, EPISODE, PARKS, PHASES, Event, State, transition


class _Runs(Enum):
    """Unattended clients. While paused they wait for a person's word, which a release is not."""

    NONE_YET = auto()
    ALLOWED = auto()
    PAUSED = auto()


class Machine:
    """A request that is not refused at once, by a RobotError, gets exactly one `Answer`."""

    def __init__(self, rules: SafetyRules, boot_id: str, stopped_by: str | None = None) -> None:
        self._rules = rules
        self._boot_id = boot_id
        self._state = State.IDLE if stopped_by is None else State.STOPPING  # only `_fire` changes it
        self._halt = None if stopped_by is None else Halt(stopped_by)
        self._runs = _Runs.NONE_YET
        self._closing = False
        self._arm = Arm(rules.limits, rules.control_hz) if rules.limits else None
        self._reading = Reading()
        self._under_way: Command | None = None
        self._clock = Clock(rules)
        self._lease: Lease | None = None
        self._episode: EpisodeProgress | None = None
        self._episodes = 0
        self._prompt: Prompt | None = None
        self._shown: Shown | None = None
        self._label: bool | None = None
        self._prompts = self._resets = 0
        self._outputs: list[Output] = []

    def snapshot(self, now: float) -> Snapshot:
        lease, episode = self._lease, self._episode
        return Snapshot(
            now=now,
            rules=self._rules,
            state=self._state,
            halt=self._halt,
            runs_paused=self._runs is _Runs.PAUSED,
            closing=self._closing,
            torque=self._arm.torque if self._arm else None,
            reading=self._reading,
            under_way=self._under_way,
            prompt=self._prompt,
            lease=lease.id if lease else None,
            request=lease.request if lease else None,
            client=lease.settings if lease else ClientSettings(),
            duration_s=self._clock.duration_s,
            cooldown_s=self._clock.cooldown_s,
            cooldown_left_s=self._clock.cooldown_left(now),
            episodes=self._episodes,
            episode_name=episode.name if episode else self._next_name,
            stage=episode.stage if episode else None,
            used_s=episode.used_s if episode else 0.0,
            chunks=episode.chunks if episode else 0,
            rows_left=len(episode.rows) if episode else 0,
        )

    def take_outputs(self) -> list[Output]:
        outputs, self._outputs = self._outputs, []
        return outputs

    # Events from the control loop.

    def poll(self, now: float) -> None:
        """Let time pass. Events do this first, so that nothing acts on a lapsed lease or clock."""
        elapsed = self._clock.advance(now, parking=self._state in PARKS)
        lease, episode = self._lease, self._episode
        if lease and now - lease.heard_at > LEASE_S:
            self._lose_client(now, lease, "its heartbeats stopped")
        elif episode and self._state is State.ASKING_CHUNK:
            episode.report.approval_s += elapsed
        elif lease and episode and episode.stage is Stage.STARTED:
            if episode.rows and lease.request:
                episode.report.motion_s += elapsed
            if (self._rules.paced or self._arm is None) and (episode.rows or not lease.learning):
                episode.used_s += elapsed
            self._check_clock(now, episode)

    def tick(self, now: float, reading: Reading) -> Command | None:
        """Decide one tick from the measured pose. Follow a command with `done` or `failed`."""
        self.poll(now)
        self._reading = reading
        try:
            in_use = self._powered or self._state is not State.IDLE or self._resetting
            if self._arm and self._state in ACTIVE and in_use:
                self._arm.watch(reading)
            self._withdraw_if_moved(now)
            self._under_way = command = _TICKS[self._state](self, now)
            if command and (command.target is not None or command.torque is not None):
                self._shown = None
        except ArmFault as fault:
            self.report_fault(now, str(fault))
        return self._under_way

    def done(self, now: float, outcome: TickResult | None = None) -> None:
        """The command has been carried out. A scored one has an outcome."""
        self.poll(now)
        command, self._under_way = self._under_way, None
        episode, lease = self._episode, self._lease
        if command and command.torque is not None:
            self._note("torque", on=command.torque)
        if not (command and outcome and episode and lease) or episode.stage is Stage.REPORTED:
            return
        episode.count(command, outcome)
        if self._arm and not self._rules.paced:
            episode.used_s += 1 / self._rules.control_hz
        if self._state in EPISODE and (outcome.terminated or outcome.truncated):
            self._finish(now, episode, "success" if self._arm else "")
        self._check_clock(now, episode)
        self._check_rate(episode)
        self._report_if_due(now)
        ran = len(episode.report.executed)  # 0 after a report, whose observation is the last frame
        if (
            ran
            and not command.waiting
            and (interval := lease.settings.frame_interval)
            and ran % interval == 0
        ):
            self._outputs.append(FrameDue(lease.id))

    def failed(self, now: float, message: str) -> None:
        """The driver raised, and the command may or may not have taken effect."""
        command, self._under_way = self._under_way or Command(), None
        if self._arm:
            self._arm.doubt(command)
            self.report_fault(now, message)
        else:  # an env's exception is its client's matter, as it would be locally
            self._note("env_error", message=message)
            self._answer(RobotError(message))
            self._interrupt(now, "fault")

    def report_fault(self, now: float, message: str) -> None:
        halt = self._halt or Halt()
        if halt.fault is None:
            self._halt = replace(halt, fault=message)
            self._note("fault", message=message)
        self._interrupt(now, "fault", Event.FAULT)

    # Events from clients.

    def connect(
        self, now: float, lease_id: str, client: str, replaces: str = "", unattended: bool = False
    ) -> None:
        self.drop(now, replaces, "it reconnected")
        if self._closing:
            raise _shutting_down()
        if self._lease:
            raise RobotError(f"the robot is busy: another client, {self._lease.client}, holds it", "busy")
        self._lease = Lease(lease_id, client, now, unattended)
        if unattended and self._runs is _Runs.NONE_YET:
            self._runs = _Runs.ALLOWED
        self._note("connect", client=client)

    def heartbeat(self, now: float, lease_id: str) -> None:
        self._holder(now, lease_id).heard_at = now

    def leave(self, now: float, lease_id: str) -> None:
        self._lose_client(now, self._holder(now, lease_id), "it closed", closed=True)

    def drop(self, now: float, lease_id: str, why: str) -> None:
        self.poll(now)
        if self._lease and self._lease.id == lease_id:
            self._lose_client(now, self._lease, why)

    def abandon(self, now: float, lease_id: str) -> None:
        """The client's call was interrupted. Nothing that it has sent runs, even if that is still on its way;
        it keeps the lease, so that it can still park."""
        self._holder(now, lease_id).sequence = 1 << 64
        self._note("abandon")
        self._interrupt(now, "interrupted")

    def set_timing(
        self, now: float, lease_id: str, duration_s: float | None, cooldown_s: float | None, anew: bool
    ) -> None:
        """None keeps a value, or with `anew` means its default."""
        self._holder(now, lease_id)
        if anew:
            self._clock.set_defaults()
        self._clock.set(duration_s, cooldown_s)
        self._note("timing", duration_s=self._clock.duration_s, cooldown_s=self._clock.cooldown_s)

    def configure(self, now: float, lease_id: str, settings: ClientSettings, learning: bool | None) -> None:
        lease = self._holder(now, lease_id)
        if settings.task != lease.settings.task:
            self._note("task", task=settings.task)
        lease.settings, lease.learning = settings, lease.learning if learning is None else learning

    def reset(self, now: float, lease_id: str, sequence: int, scene: Scene) -> None:
        lease = self._holder(now, lease_id).take_turn(sequence)
        if self._halt or (self._runs is _Runs.PAUSED and lease.unattended):
            self._pause_runs()
            raise self._halt_error()
        if self._closing:
            raise _shutting_down()
        self._note("reset", seed=scene.seed)
        if self._state is State.RUNNING:
            self._end_episode(now, "reset")
        self._episode = self._prompt = None
        lease.request, lease.scene, lease.scene_is_set, lease.learning = "reset", scene, False, False

    def submit(self, now: float, lease_id: str, sequence: int, chunk: Chunk) -> None:
        lease, rules = self._holder(now, lease_id).take_turn(sequence), self._rules
        episode = self._open_episode()
        if chunk.boot_id != self._boot_id or chunk.episode != episode.number:
            message = "chunk refused: it was made for another episode or server; call reset()"
            raise RobotError(message, "episode")
        if self._state is State.RUNNING:
            episode.admit(now, chunk, rules.max_chunk_age_s)
            if self._arm or rules.approve != "never":  # a served env's thousands a second would fill the disk
                self._note("chunk", number=episode.chunks, sequence=sequence, rows=len(chunk.rows))
            if not rules.paced or rules.approve == "every":
                chunk = chunk._replace(prefetch_rows=0)
            if rules.approve == "every" or (rules.approve == "first" and Approved.ACT not in lease.approved):
                self._fire(Event.ASK)
                self._ask(now, "chunk", chunk)
            else:
                episode.load(chunk, self._row_under_way)
        lease.request, lease.learning = "chunk", False
        self._report_if_due(now)

    def observe(self, now: float, lease_id: str, sequence: int) -> None:
        """Ask for a report without acting. Rows left from a prefetch run first."""
        lease = self._holder(now, lease_id).take_turn(sequence)
        self._open_episode().prefetch_rows = 0
        lease.request = "chunk"
        self._report_if_due(now)

    def await_label(self, now: float, lease_id: str, sequence: int) -> None:
        self._holder(now, lease_id).take_turn(sequence).request = "label"
        if self._prompt is None or self._prompt.kind != "label":
            self._answer(self._label)

    # Events from the operator. Anyone with the token may also stop, release and resume.

    def stop(self, now: float, who: str) -> None:
        halt = self._halt or Halt()
        self._halt = replace(halt, stopped_by=halt.stopped_by or who)
        self._note("stop", by=who)
        self._interrupt(now, "stopped", Event.STOP)
        self.poll(now)  # last, or the clock could end the episode as if it had run its course

    def cut_torque(self, now: float) -> None:
        """The operator's confirmed key. It stops too, or a client could power the arm in their hands."""
        who = "the operator, who cut torque"
        self._halt = replace(self._halt or Halt(), stopped_by=who)  # the latch tells a later operator of it
        self.stop(now, who)
        self._note("cut_torque", by="the operator")
        if self._arm:
            self._fire(Event.CUT_TORQUE)

    def release(self, now: float, who: str) -> None:
        self.poll(now)
        if self._halt:
            self._fire(Event.RELEASE)
            self._halt = None
            self._note("release", by=who)

    def resume(self, now: float, who: str) -> None:
        """Let runs move the arm again. Said during a halt, it is not kept for later."""
        if self._runs is _Runs.PAUSED and not self._halt:
            self._runs = _Runs.ALLOWED
            self._note("resume", by=who)

    def decide(self, now: float, number: int, yes: bool) -> None:
        """Answer a prompt. One that has been withdrawn or replaced takes no answer."""
        self.poll(now)
        prompt, lease = self._prompt, self._lease
        if prompt is None or prompt.number != number or lease is None:
            return
        self._prompt = None
        if prompt.kind == "label":
            self._label = yes
            self._note("label", episode=self._episodes, name=self.snapshot(now).episode_name, success=yes)
            if lease.request == "label":
                self._answer(yes)
        elif yes:
            self._note("approve", number=number, kind=prompt.kind)
            self._fire(Event.APPROVE)
            lease.approve(prompt.kind)
            if prompt.chunk:
                self._open_episode().load(prompt.chunk, self._row_under_way)
        else:
            self._note("reject", number=number, kind=prompt.kind)
            lease.may_park &= prompt.kind != "park"  # or the client's close would make the move just refused
            self._interrupt(now, "rejected")

    def park(self, now: float) -> None:
        """The operator's key, which is its own approval, also for powering an arm found away from home."""
        self.poll(now)
        if self._halt or self._arm is None:
            return
        self._note("park", by="the operator")
        self._interrupt(now, "parked")
        self._park()
        if self._state is State.IDLE and not self._arm.limits.at_home(self._reading.position):
            self._fire(Event.PARK_LIMP)

    def shut_down(self, now: float) -> None:
        self.poll(now)
        if self._closing:
            return
        self._closing = True
        self._note("shutdown")
        if self._lease and self._lease.request in ("reset", "label"):
            self._answer(_shutting_down())
        self._interrupt(now, "shutdown")
        self._park()

    # What a tick does in each state: see `_TICKS`. Nothing else makes a command.

    def _tick_idle(self, now: float) -> Command | None:
        """Take a waiting reset one step on: park, cool down, wait for the operator, then set the scene."""
        lease = self._lease
        if not (lease and self._resetting) or (not self._powered and self._clock.cooldown_left(now)):
            return None
        if question := self._question_before_reset(lease):
            self._fire(Event.ASK)
            self._ask(now, question)
            return None
        lease.may_park = True
        if self._powered:
            self._shown = None
            self._park()
            return self._tick_parking(now)
        lease.approved &= ~Approved.START
        self._fire(Event.SET_SCENE)
        if lease.scene_is_set:  # and the arm moved meanwhile: setting it again might move it again
            return None
        lease.scene_is_set = True
        if not self._rules.hardware:  # a simulator's scene may include its arm
            self._shown = None
        elif self._shown is None and self._rules.approve != "never":  # unasked only if it stays at home
            self._show(now, "start")
        return Command(scene=lease.scene)

    def _tick_asking(self, now: float) -> None:
        """A question that was withdrawn comes again, with the new pose, once the arm is left alone."""
        if self._prompt is None and (shown := self._shown) and shown.is_still(now):
            self._show(now, shown.kind, shown.chunk)
            self._put_prompt(shown.kind, self._reading.position, shown.chunk)

    def _tick_powering(self, now: float) -> Command | None:
        if self._arm is None:
            self._begin_episode(now, Event.NO_ARM)
            return None
        command = self._arm.power(self._reading)
        self._fire(Event.POWER)
        if self._state is State.PARKING:
            self._arm.head_home()
        else:
            self._arm.head_to_start()
        return command

    def _tick_homing(self, now: float) -> Command | None:
        assert self._arm
        if command := self._arm.step_on(self._reading):
            return command
        self._begin_episode(now, Event.ARRIVE)
        return None

    def _tick_running(self, now: float) -> Command | None:
        assert self._lease
        episode = self._open_episode()
        if episode.rows and self._reading.frozen:
            raise ArmFault(self._reading.frozen)
        for doubt in self._reading.doubts if episode.rows else ():
            if doubt not in episode.warned:
                episode.warned.add(doubt)
                episode.report.warnings.append(doubt)
                self._note("warning", message=doubt)
        if (row := episode.next_row()) is None:
            clock_runs = self._rules.paced and episode.stage is Stage.STARTED and not self._lease.learning
            return Command(waiting=True) if self._arm and clock_runs else None
        return self._arm.follow(row, Source.POLICY) if self._arm else Command(row, Source.POLICY)

    def _tick_parking(self, now: float) -> Command:
        assert self._arm
        if command := self._arm.step_on(self._reading):
            return command
        self._fire(Event.ARRIVE)
        return self._arm.unpower()

    def _tick_stopping(self, now: float) -> None:
        self._fire(Event.CONFIRM)

    def _tick_cutting_torque(self, now: float) -> Command:
        assert self._arm
        self._fire(Event.CONFIRM)
        return self._arm.unpower()

    def _tick_holding(self, now: float) -> None:
        """The motors keep their last target."""

    # The steps that events share.

    def _fire(self, event: Event) -> None:
        """The only way in which the state changes. Raises unless the table has the row."""
        step = transition(self._state, event)
        self._state = step.after
        self._outputs.append(step)
        if PHASES[step.after] != PHASES[step.before]:
            self._note("state", state=PHASES[step.after])

    @property
    def _powered(self) -> bool:
        return self._arm is not None and self._arm.torque is True

    @property
    def _resetting(self) -> bool:
        return self._lease is not None and self._lease.request == "reset"

    @property
    def _row_under_way(self) -> bool:
        return self._under_way is not None and self._under_way.source is Source.POLICY

    @property
    def _next_name(self) -> str:
        return (self._lease and self._lease.scene.name) or str(self._episodes + 1)

    def _holder(self, now: float, lease_id: str) -> Lease:
        self.poll(now)
        if self._lease is None or self._lease.id != lease_id:
            raise RobotError("this client no longer holds the robot; reset() connects again", "lost")
        return self._lease

    def _open_episode(self) -> EpisodeProgress:
        if self._episode and self._episode.stage is not Stage.REPORTED:
            return self._episode
        if self._halt:
            raise self._halt_error()
        raise RobotError("no episode is running; call reset()", "episode")

    def _question_before_reset(self, lease: Lease) -> Question | None:
        rules = self._rules
        asks, may_home = rules.approve != "never", Approved.HOME in lease.approved
        if self._powered:
            return "park" if asks and not may_home else None
        if Approved.START in lease.approved:
            return None
        if rules.wait_for_scene and (asks or self._episodes > 0):
            return "start"
        moved_by_hand = rules.limits is not None and not rules.limits.at_home(self._reading.position)
        return "start" if asks and (rules.approve == "every" or not may_home or moved_by_hand) else None

    def _begin_episode(self, now: float, event: Event) -> None:
        self._fire(event)
        self._resets += 1
        self._episode = EpisodeProgress(self._resets, self._next_name, self._rules)
        self._answer(self._episode.take_report(now))

    def _check_clock(self, now: float, episode: EpisodeProgress) -> None:
        ticks_s = episode.ticks / self._rules.control_hz if self._arm else 0.0  # so jitter adds no tick
        if self._state is State.RUNNING and self._clock.has_run_out(max(episode.used_s, ticks_s)):
            self._clock.start_cooldown(now)
            self._finish(now, episode, "time_limit")

    def _check_rate(self, episode: EpisodeProgress) -> None:
        if "rate" not in episode.warned and (rate := episode.slow_rate_hz):
            episode.warned.add("rate")
            message = (
                f"episode {episode.name} runs at {rate:.1f} Hz in place of {self._rules.control_hz:g}, "
                "so its score is not comparable: the driver or this machine is too slow"
            )
            self._note("warning", message=message)

    def _finish(self, now: float, episode: EpisodeProgress, reason: str) -> None:
        """The episode has run its course."""
        episode.report.label_pending = self._rules.ask_success
        self._end_episode(now, reason)
        if self._arm and (lease := self._lease) and not lease.request and episode.stage is Stage.OVER:
            self._outputs.append(LastObservationDue(lease.id))
        self._park()
        if self._rules.ask_success:
            self._label = None
            self._put_prompt("label")

    def _interrupt(self, now: float, reason: str, event: Event = Event.END) -> None:
        """Drop every plan, question and approval. The arm holds, unless it is parking and not halted."""
        self._prompt = self._shown = None
        if self._halt or reason == "parked":
            self._pause_runs()
        if lease := self._lease:
            lease.approved = Approved.NOTHING
            if lease.request == "label":
                self._answer(None)
            elif lease.request == "reset":
                self._answer(self._halt_error() if self._halt else RobotError(f"no reset: {reason}", reason))
        if self._halt or self._state not in PARKS:
            self._end_episode(now, reason, event)

    def _end_episode(self, now: float, reason: str, event: Event = Event.END) -> None:
        if (episode := self._episode) and self._state in EPISODE:
            started = episode.stage is Stage.STARTED
            self._episodes += started
            self._prompt = self._shown = None
            episode.end(reason, (self._halt and self._halt.fault) or "")
            self._check_rate(episode)
            if started or reason not in ("reset", "closed"):  # else its client never played it
                details = {"name": episode.name, "reason": reason or "done", "used_s": episode.used_s}
                self._note("episode_end", episode=self._episodes, **details)
        self._fire(event)
        self._report_if_due(now)

    def _lose_client(self, now: float, lease: Lease, why: str, closed: bool = False) -> None:
        self._note("disconnect", client=lease.client, why=why)
        self._answer(RobotError(f"this client lost the robot: {why}", "lost"))
        self._interrupt(now, "closed" if closed else "disconnected")
        if lease.may_park and (closed or self._rules.park_on_disconnect):
            self._park()
        self._lease = self._episode = None
        if self._powered and self._state is State.IDLE:
            self._note("warning", message="the arm holds where it is; h or Ctrl+C parks it")

    def _park(self) -> None:
        if self._arm and self._powered and self._state is State.IDLE:
            self._arm.head_home()
            self._fire(Event.PARK)

    def _pause_runs(self) -> None:
        """Hardware that was halted or sent home may have hands on it, so no run moves it again unasked:
        neither the one that holds it, nor one that is reconnecting or next in line."""
        if not self._rules.hardware or self._runs is _Runs.NONE_YET:
            return
        if self._lease and self._lease.unattended:
            self._lease.may_park = False
        if self._rules.approve == "never" and self._runs is _Runs.ALLOWED:  # other modes ask anyway
            self._runs = _Runs.PAUSED
            self._note("pause")

    def _halt_error(self) -> RobotError:
        if (halt := self._halt) is None:
            return RobotError(
                "runs are paused since the robot was halted or parked; once everyone is clear of the arm, "
                "press g at its console or use `rollwright release --let-runs-move`",
                "halted",
            )
        what = f"was stopped by {who}" if (who := halt.stopped_by) else f"holds after a fault: {halt.fault}"
        return RobotError(f"the robot {what}; lift the halt with `rollwright release`", "halted")

    def _report_if_due(self, now: float) -> None:
        lease, episode = self._lease, self._episode
        if not (lease and episode) or lease.request != "chunk" or self._state is State.ASKING_CHUNK:
            return
        if self._under_way and self._under_way.scored:
            if self._halt is None or self._halt.fault is None:
                return  # `done` will count that tick, and come back here
            episode.report.reward = None  # the driver hangs in it
        if len(episode.rows) <= episode.prefetch_rows:
            self._answer(episode.take_report(now))

    def _ask(self, now: float, kind: Question, chunk: Chunk | None = None) -> None:
        """Ask whether the arm may move."""
        self._show(now, kind, chunk)
        self._put_prompt(
            kind, self._arm.target if self._arm and self._powered else self._reading.position, chunk
        )

    def _show(self, now: float, kind: Question, chunk: Chunk | None = None) -> None:
        if self._arm and (pose := self._reading.position) is not None:
            self._shown = Shown(now, kind, chunk, pose, self._arm.target if self._powered else None)

    def _put_prompt(
        self, kind: Question, start: np.ndarray | None = None, chunk: Chunk | None = None
    ) -> None:
        self._prompts += 1
        self._prompt = Prompt(self._prompts, kind, start, chunk)
        self._note("prompt", number=self._prompts, kind=kind)

    def _withdraw_if_moved(self, now: float) -> None:
        """Take back the question, or the approval that has not yet been acted on."""
        shown, pose = self._shown, self._reading.position
        if not (self._arm and shown and pose is not None and (joint := shown.moved(pose, self._arm.limits))):
            return
        if self._prompt or self._state not in (State.ASKING_RESET, State.ASKING_CHUNK):
            self._note("warning", message=f"{joint} has moved; you are asked again once the arm is still")
        if shown.chunk:
            self._open_episode().rows.clear()
        self._prompt, self._shown = None, Shown(now, shown.kind, shown.chunk, pose, None)
        self._fire(Event.MOVED)

    def _answer(self, content: Report | RobotError | bool | None) -> None:
        if self._lease and self._lease.request:
            self._lease.request = None
            self._outputs.append(Answer(self._lease.id, content))

    def _note(self, event: str, **details: Any) -> None:
        self._outputs.append(Note(event, details))


_TICKS = {
    State.IDLE: Machine._tick_idle,
    State.ASKING_RESET: Machine._tick_asking,
    State.POWERING: Machine._tick_powering,
    State.HOMING: Machine._tick_homing,
    State.RUNNING: Machine._tick_running,
    State.ASKING_CHUNK: Machine._tick_asking,
    State.POWERING_TO_PARK: Machine._tick_powering,
    State.PARKING: Machine._tick_parking,
    State.FAULT: Machine._tick_holding,
    State.STOPPING: Machine._tick_stopping,
    State.STOPPED: Machine._tick_holding,
    State.CUTTING_TORQUE: Machine._tick_cutting_torque,
}


def _shutting_down() -> RobotError:
    return RobotError("the server is shutting down", "shutdown")
