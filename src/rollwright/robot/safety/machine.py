"""The robot's safety logic: one state machine, with no thread, socket, clock or driver.

Each public method is an event, and takes the time. Motion comes out only as the `Command` that `tick`
returns. Answers and notes come out of `take_outputs`, and all else is read from a `snapshot`.
This file decides when the state changes. What a state needs is in the files beside it.
"""

from __future__ import annotations

from typing import Any

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.arm import Arm, ArmFault
from rollwright.robot.safety.consoles import Consoles
from rollwright.robot.safety.episode import Clock, EpisodeProgress, Stage
from rollwright.robot.safety.halts import Halts, shutting_down
from rollwright.robot.safety.hand import Hand, Wish
from rollwright.robot.safety.labels import Labels
from rollwright.robot.safety.lease import Approved, Lease
from rollwright.robot.safety.messages import (
    LEASE_S,
    Answer,
    Chunk,
    ClientSettings,
    Command,
    FrameDue,
    Label,
    LastObservationDue,
    Mark,
    Note,
    Output,
    Reading,
    Report,
    RowCounted,
    SafetyRules,
    Scene,
    TickResult,
)
from rollwright.robot.safety.questions import Questions, chunk_needs_approval, question_before_reset
from rollwright.robot.safety.rows import hand_row, policy_row
from rollwright.robot.safety.snapshot import Snapshot, describe
from rollwright.robot.safety.states import ACTIVE, EPISODE, PARKS, PHASES, PLAYING, Event, State, transition


class Machine:
    """A request that is not refused at once, by a RobotError, gets exactly one `Answer`."""

    def __init__(self, rules: SafetyRules, boot_id: str, stopped_by: str | None = None) -> None:
        self._rules = rules
        self._boot_id = boot_id
        self._state = State.IDLE if stopped_by is None else State.STOPPING  # only `_fire` changes it
        self._halts = Halts(rules, stopped_by, self._note)
        self._closing = False
        self._arm = Arm(rules.limits, rules.control_hz) if rules.limits else None
        self._hand = Hand(lockstep=not rules.paced) if rules.teleop else None
        self._consoles = Consoles(self._note)
        self._reading = Reading()
        self._under_way: Command | None = None
        self._clock = Clock(rules)
        self._lease: Lease | None = None
        self._episode: EpisodeProgress | None = None
        self._episodes = 0
        self._questions = Questions(self._arm, self._note)
        self._labels = Labels(rules, self._questions, self._note)
        self._resets = 0
        self._outputs: list[Output] = []

    def snapshot(self, now: float) -> Snapshot:
        lease, episode = self._lease, self._episode
        return Snapshot(
            now=now,
            rules=self._rules,
            state=self._state,
            halt=self._halts.cause,
            runs_paused=self._halts.runs_paused,
            closing=self._closing,
            torque=self._arm.torque if self._arm else None,
            target=self._arm.target if self._arm and self._powered else None,
            reading=self._reading,
            under_way=self._under_way,
            prompt=self._questions.prompt,
            duration_s=self._clock.duration_s,
            cooldown_s=self._clock.cooldown_s,
            cooldown_left_s=self._clock.cooldown_left(now),
            episodes=self._episodes,
            episode_name=episode.name if episode else self._next_name,
            hand=self._hand.query(episode if self._state in PLAYING else None) if self._hand else None,
            **describe(lease, episode, self._labels),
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
            on_the_clock = (self._rules.paced or self._arm is None) and not self._clock_paused
            episode.pass_time(elapsed, lease.request is not None, on_the_clock)
            self._check_clock(now, episode)
        elif lease and lease.request == "label" and self._labels.settle(now):
            self._answer(self._labels.last)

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
                self._questions.shown = None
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
        if command.is_row:
            self._outputs.append(RowCounted(lease.id))
        if self._arm and not self._rules.paced:
            episode.used_s += 1 / self._rules.control_hz
        if self._state in EPISODE and (outcome.terminated or outcome.truncated):
            self._finish(now, episode, "success" if self._arm else "")
        self._check_clock(now, episode)
        episode.warn_of_rate(self._note)
        self._report_if_due(now)
        ran = len(episode.report.executed)  # 0 after a report, whose observation is the last frame
        interval = lease.settings.frame_interval
        if ran and command.is_row and interval and ran % interval == 0:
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
        self._halts.add_fault(message)
        self._interrupt(now, "fault", Event.FAULT)

    # Events from clients.

    def connect(
        self,
        now: float,
        lease_id: str,
        client: str,
        replaces: str = "",
        unattended: bool = False,
        knows_hand: bool = False,
    ) -> None:
        self.drop(now, replaces, "it reconnected")
        if self._closing:
            raise shutting_down()
        if self._lease:
            raise RobotError(f"the robot is busy: another client, {self._lease.client}, holds it", "busy")
        self._lease = Lease(lease_id, client, now, unattended, knows_hand)
        if unattended:
            self._halts.admit_run()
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
        self._halts.check_reset(lease)
        if self._closing:
            raise shutting_down()
        if scene.hand_alone and not self._hand:
            raise RobotError("a hand can't act alone: the robot file names no `teleop`", "invalid")
        self._note("reset", seed=scene.seed, **({"hand_alone": True} if scene.hand_alone else {}))
        if self._state in PLAYING:
            self._end_episode(now, "reset")
        self._episode = self._questions.prompt = None
        lease.ask_for_reset(scene)

    def submit(self, now: float, lease_id: str, sequence: int, chunk: Chunk) -> None:
        lease, rules = self._holder(now, lease_id).take_turn(sequence), self._rules
        episode = self._open_episode()
        if chunk.boot_id != self._boot_id or chunk.episode != episode.number:
            message = "chunk refused: it was made for another episode or server; call reset()"
            raise RobotError(message, "episode")
        if self._state in PLAYING:
            episode.admit(now, chunk, rules.max_chunk_age_s)
            if self._arm or rules.approve != "never":  # a served env's thousands a second would fill the disk
                self._note("chunk", number=episode.chunks, sequence=sequence, rows=len(chunk.rows))
            if not rules.paced or rules.approve == "every":
                chunk = chunk._replace(prefetch_rows=0)
            if self._state is State.TAKEN_OVER or episode.hand_alone:
                episode.overrule(chunk, self._row_under_way)
            elif episode.outdated:
                pass  # made before the hand let go: the answer comes at once, with a new observation
            elif chunk_needs_approval(rules, lease):
                self._fire(Event.ASK)
                self._questions.ask(now, "chunk", self._reading.position, chunk)
            else:
                episode.load(chunk, self._row_under_way)
        lease.request, lease.learning = "chunk", False
        self._report_if_due(now)

    def observe(self, now: float, lease_id: str, sequence: int) -> None:
        """Ask for a report without acting. Rows left from a prefetch run first."""
        lease = self._holder(now, lease_id).take_turn(sequence)
        episode = self._open_episode()
        episode.prefetch_rows, episode.only_observing = 0, True
        lease.request = "chunk"
        self._report_if_due(now)

    def conclude(self, now: float, lease_id: str, sequence: int) -> None:
        """The client has judged the task done. It ends as a success does, but keeps the driver's verdict."""
        lease = self._holder(now, lease_id).take_turn(sequence)
        episode, lease.request = self._open_episode(), "chunk"
        if self._state in EPISODE:
            self._finish(now, episode, "judged")
        self._report_if_due(now)

    def await_label(self, now: float, lease_id: str, sequence: int, review: bool = False) -> None:
        """With `review`, the operator first gets a moment to correct the last one."""
        self._holder(now, lease_id).take_turn(sequence).request = "label"
        if review and self._consoles:
            self._labels.review(now)
        if self._state in EPISODE or self._labels.settle(now):
            self._answer(self._labels.last)

    # Events from the operator. Anyone with the token may also stop, release and resume.

    def stop(self, now: float, who: str) -> None:
        self._halts.add_stop(who)
        self._note("stop", by=who)
        self._interrupt(now, "stopped", Event.STOP)
        self.poll(now)  # last, or the clock could end the episode as if it had run its course

    def cut_torque(self, now: float) -> None:
        """The operator's confirmed key. It stops too, or a client could power the arm in their hands."""
        who = "the operator, who cut torque"
        self._halts.add_stop(who, overwrite=True)  # the latch tells a later operator of it
        self.stop(now, who)
        self._note("cut_torque", by="the operator")
        if self._arm:
            self._fire(Event.CUT_TORQUE)

    def release(self, now: float, who: str) -> None:
        self.poll(now)
        if self._halts.cause:
            self._fire(Event.RELEASE)
            self._halts.release(who)

    def resume(self, now: float, who: str) -> None:
        """Let runs move the arm again. Said during a halt, it is not kept for later."""
        self._halts.resume_runs(who)

    def decide(self, now: float, number: int, yes: bool) -> None:
        """Answer a prompt. One that has been withdrawn or replaced takes no answer."""
        self.poll(now)
        prompt, lease = self._questions.prompt, self._lease
        if prompt is None or prompt.number != number or lease is None:
            return
        if prompt.kind in ("label", "review"):
            self._labels.answer(yes)
            self.poll(now)
        elif yes:
            self._questions.prompt = None
            self._note("approve", number=number, kind=prompt.kind)
            self._fire(Event.APPROVE)
            lease.approve(prompt.kind)
            if self._hand:
                self._hand.resume()
            if prompt.chunk:
                self._open_episode().load(prompt.chunk, self._row_under_way)
        else:
            self._note("reject", number=number, kind=prompt.kind)
            lease.may_park &= prompt.kind != "park"  # or the client's close would make the move just refused
            self._interrupt(now, "rejected")

    def label(self, now: float, number: int, mark: Mark) -> None:
        """Of the episode with this number. A verdict on the running one ends it, and the arm parks."""
        self.poll(now)
        if ending := self._labels.mark(number, mark, self._episode):
            self._finish(now, self._open_episode(), *ending)
        self.poll(now)

    def write(self, now: float, console: str, writing: bool) -> None:
        """While a note or a correction is written, no reset goes on."""
        self._labels.write(console, writing)
        self.poll(now)

    def park(self, now: float) -> None:
        """The operator's key, which is its own approval, also for powering an arm found away from home."""
        self.poll(now)
        if self._halts.cause or self._arm is None:
            return
        self._note("park", by="the operator")
        self._interrupt(now, "parked")
        self._park()
        if self._state is State.IDLE and not self._arm.limits.at_home(self._reading.position):
            self._fire(Event.PARK_LIMP)

    def engage(self, now: float, engaged: bool) -> None:
        """The keys that take over and hand back. No row runs until the teleop has been told, and read."""
        self.poll(now)
        if self._hand and self._state in EPISODE and not self._open_episode().hand_alone:
            self._hand.latch(engaged)

    def lose_hand(self, now: float, why: str) -> None:
        if self._state is State.TAKEN_OVER or (self._hand and self._hand.engaged):
            self.report_fault(now, f"the hand is lost: {why}")

    def add_console(self, now: float, name: str) -> None:
        self._consoles.add(name)

    def lose_console(self, now: float, name: str, why: str) -> None:
        """Once nobody beside the arm can stop it, it holds. A shutdown closes consoles, and still parks.

        An unpaced simulator that asks no questions has only onlookers, who may come and go.
        """
        self._labels.write(name, False)
        in_use = self._lease is not None or self._state in PARKS
        attended = self._rules.paced or self._rules.needs_operator
        if self._consoles.lose(name, why) and self._arm and in_use and attended and not self._closing:
            self.report_fault(now, f"the only console, {name}, is lost: {why}")

    def shut_down(self, now: float) -> None:
        self.poll(now)
        if self._closing:
            return
        self._closing = True
        self._note("shutdown")
        if self._lease and self._lease.request in ("reset", "label"):
            self._answer(shutting_down())
        self._interrupt(now, "shutdown")
        self._park()

    # What a tick does in each state: see `_TICKS`. Nothing else makes a command.

    def _tick_idle(self, now: float) -> Command | None:
        """Take a waiting reset one step on: park, cool down, wait for the operator, then set the scene."""
        lease, pose, attended = self._lease, self._reading.position, bool(self._consoles)
        cooling = not self._powered and self._clock.cooldown_left(now)
        if not (lease and self._resetting) or cooling or self._labels.writers:
            return None
        if question := question_before_reset(
            self._rules, lease, self._powered, pose, self._episodes, attended
        ):
            self._fire(Event.ASK)
            self._questions.ask(now, question, pose)
            return None
        lease.may_park = True
        if self._powered:
            self._questions.shown = None
            self._park()
            return self._tick_parking(now)
        lease.approved &= ~Approved.START
        self._fire(Event.SET_SCENE)
        if lease.scene_is_set:  # and the arm moved meanwhile: setting it again might move it again
            return None
        lease.scene_is_set = True
        if not self._rules.hardware:  # a simulator's scene may include its arm
            self._questions.shown = None
        elif self._questions.shown is None and self._rules.approve != "never":
            self._questions.show(now, "start", pose)  # unasked only if it stays at home
        return Command(scene=lease.scene)

    def _tick_asking(self, now: float) -> None:
        self._questions.ask_again(now, self._reading.position)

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
        """With a teleop, a row runs only once the hand has answered that it is off."""
        assert self._lease
        episode, reading = self._open_episode(), self._reading
        wish, target = self._hand.wish(episode, reading.hand) if self._hand else (Wish.OFF, None)
        if wish is Wish.OFF and episode.rows:
            return policy_row(self._arm, episode, reading, self._note)
        if wish is not Wish.ON:
            return self._waiting_tick(episode)
        if not self._lease.knows_hand:
            self._note("warning", message="the client is too old for a take-over, so its episode ends")
            self._interrupt(now, "taken_over")
            return None
        assert self._arm
        self._fire(Event.TAKE_OVER)
        self._note("take_over", name=episode.name, used_s=episode.used_s)
        episode.take_over()
        return hand_row(self._arm, episode, reading, self._note, target)

    def _tick_taken_over(self, now: float) -> Command | None:
        assert self._arm and self._hand
        episode, reading = self._open_episode(), self._reading
        wish, target = self._hand.wish(episode, reading.hand)
        if wish is Wish.ON:
            return hand_row(self._arm, episode, reading, self._note, target)
        if wish is Wish.OFF:
            self._fire(Event.HAND_BACK)
            self._note("hand_back", name=episode.name, used_s=episode.used_s)
            episode.overruled.clear()
            self._report_if_due(now)
        return self._waiting_tick(episode)

    def _waiting_tick(self, episode: EpisodeProgress) -> Command | None:
        clock_runs = self._rules.paced and episode.stage is Stage.STARTED and not self._clock_paused
        return Command(waiting=True) if self._arm and clock_runs else None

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
        return self._under_way is not None and self._under_way.is_row

    @property
    def _clock_paused(self) -> bool:
        """For a client that is learning, unless the arm is driven all the same."""
        driven = self._state is State.TAKEN_OVER or (self._episode and self._episode.rows)
        return self._lease is not None and self._lease.learning and not driven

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
        if self._halts.cause:
            raise self._halts.refusal()
        raise RobotError("no episode is running; call reset()", "episode")

    def _begin_episode(self, now: float, event: Event) -> None:
        self._fire(event)
        self._resets += 1
        scene = self._lease.scene if self._lease else Scene()
        self._episode = EpisodeProgress(self._resets, self._next_name, self._rules, scene.hand_alone)
        self._labels.begin(self._episode, self._episodes + 1, scene.key)
        if self._hand:
            self._hand.latch(scene.hand_alone)
        self._answer(self._episode.take_report(now))

    def _check_clock(self, now: float, episode: EpisodeProgress) -> None:
        if self._state in PLAYING and self._clock.has_run_out(episode):
            self._clock.start_cooldown(now)
            self._finish(now, episode, "time_limit")

    def _finish(self, now: float, episode: EpisodeProgress, reason: str, event: Event = Event.END) -> None:
        """The episode has run its course, or the operator has given a verdict."""
        self._end_episode(now, reason, event)
        if self._arm and (lease := self._lease) and not lease.request and episode.stage is Stage.OVER:
            self._outputs.append(LastObservationDue(lease.id))
        self._park()

    def _interrupt(self, now: float, reason: str, event: Event = Event.END) -> None:
        """Drop every plan, question and approval. The arm holds, unless it is parking and not halted."""
        self._questions.withdraw()
        if self._halts.cause or reason in ("parked", "taken_over"):
            self._halts.pause_runs(self._lease)
        if lease := self._lease:
            lease.approved = Approved.NOTHING
            if lease.request == "label":
                self._answer(self._labels.last)
            elif lease.request == "reset":
                refusal = RobotError(f"no reset: {reason}", reason)
                self._answer(self._halts.refusal() if self._halts.cause else refusal)
        if self._halts.cause or self._state not in PARKS:
            self._end_episode(now, reason, event)

    def _end_episode(self, now: float, reason: str, event: Event = Event.END) -> None:
        if (episode := self._episode) and self._state in EPISODE:
            started = episode.stage is Stage.STARTED
            self._episodes += started
            self._questions.withdraw()
            episode.end(reason, self._halts.fault or "")
            if self._hand:
                self._hand.latch(False)
            episode.warn_of_rate(self._note)
            if started or reason not in ("reset", "closed"):  # else its client never played it
                details = {"name": episode.name, "reason": reason or "done", "used_s": episode.used_s}
                self._note("episode_end", episode=self._episodes, **details)
            self._labels.close(episode.report)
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

    def _report_if_due(self, now: float) -> None:
        lease, episode = self._lease, self._episode
        if not (lease and episode) or lease.request != "chunk" or self._state is State.ASKING_CHUNK:
            return
        if self._under_way and self._under_way.scored:
            if self._halts.fault is None:
                return  # `done` will count that tick, and come back here
            episode.report.reward = None  # the driver hangs in it
        if episode.ticks_left <= episode.prefetch_rows:
            self._answer(episode.take_report(now, self._state is State.TAKEN_OVER))

    def _withdraw_if_moved(self, now: float) -> None:
        asking = self._state in (State.ASKING_RESET, State.ASKING_CHUNK)
        if shown := self._questions.withdraw_if_moved(now, self._reading.position, asking):
            if shown.chunk:
                self._open_episode().rows.clear()
            self._fire(Event.MOVED)

    def _answer(self, content: Report | RobotError | Label | None) -> None:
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
    State.TAKEN_OVER: Machine._tick_taken_over,
    State.POWERING_TO_PARK: Machine._tick_powering,
    State.PARKING: Machine._tick_parking,
    State.FAULT: Machine._tick_holding,
    State.STOPPING: Machine._tick_stopping,
    State.STOPPED: Machine._tick_holding,
    State.CUTTING_TORQUE: Machine._tick_cutting_torque,
}
