"""What clients and the operator can ask of the state machine. None of it moves anything: only a tick does."""

from __future__ import annotations

from typing import Literal

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.core import Core
from rollwright.robot.safety.episode import Episode, Timing
from rollwright.robot.safety.lease import Lease
from rollwright.robot.safety.messages import Chunk, Scene


class Machine(Core):
    """A request that is not refused at once, by a RobotError, gets exactly one `Answer` in the outbox."""

    # Clients.

    def connect(
        self, now: float, lease_id: str, client: str, replaces: str = "", unattended: bool = False
    ) -> None:
        self.drop(now, replaces, "it reconnected")
        if self.closing:
            raise RobotError("the server is shutting down", "shutdown")
        if self.lease is not None:
            raise RobotError(f"the robot is busy: another client, {self.lease.client}, holds it", "busy")
        self.lease = Lease(lease_id, client, now, unattended)
        self._has_runs |= unattended
        self._note("connect", client=client)

    def holder(self, now: float, lease_id: str) -> Lease:
        self.poll(now)
        if self.lease is None or self.lease.id != lease_id:
            raise RobotError("this client no longer holds the robot; reset() connects again", "lost")
        return self.lease

    def heartbeat(self, now: float, lease_id: str) -> None:
        self.holder(now, lease_id).heard_at = now

    def leave(self, now: float, lease_id: str) -> None:
        self.holder(now, lease_id)
        self._lose_client(now, "it closed", park=True)

    def abandon(self, now: float, lease_id: str) -> None:
        """The client's call was interrupted. Nothing that it has sent runs, even if that is still on its way;
        it keeps the lease, so that it can still park."""
        self.holder(now, lease_id).sequence = 1 << 64
        self._note("abandon")
        if self.phase == "parking":
            self._withdraw("interrupted")
        else:
            self._interrupt(now, "interrupted")

    def drop(self, now: float, lease_id: str, why: str) -> None:
        self.poll(now)
        if self.lease is not None and self.lease.id == lease_id:
            self._lose_client(now, why)

    def set_timing(
        self,
        now: float,
        lease_id: str,
        duration_s: float | None,
        cooldown_s: float | None,
        anew: bool = False,
    ) -> None:
        """None keeps a value, or with `anew` means its default."""
        self.holder(now, lease_id)
        timing = self.timing = Timing(self.rules) if anew else self.timing
        timing.set(duration_s, cooldown_s)
        self._note("timing", duration_s=timing.duration_s, cooldown_s=timing.cooldown_s)

    def reset(self, now: float, lease_id: str, sequence: int, scene: Scene) -> None:
        lease = self._turn(now, lease_id, sequence)
        if self.halted or (self.runs_paused and lease.unattended):
            self._pause_runs()
            raise self.halt_error()
        if self.closing:
            raise RobotError("the server is shutting down", "shutdown")
        self._note("reset", seed=scene.seed)
        if self.phase == "running":
            self._end_episode(now, "reset")
        self.episode = self.prompt = None
        lease.waiting, lease.scene, lease.learning = "reset", scene, False

    def submit(self, now: float, lease_id: str, sequence: int, chunk: Chunk) -> None:
        lease, rules = self._turn(now, lease_id, sequence), self.rules
        episode = self._open_episode()
        if chunk.boot_id != self.boot_id or chunk.episode != episode.number:
            raise RobotError(
                "chunk refused: it was made for another episode or server; call reset()", "episode"
            )
        if not episode.over:
            episode.check_fresh(now, chunk, rules.max_chunk_age_s)
            episode.chunks += 1
            if self.arm or rules.approve != "never":  # a served env's thousands a second would fill the disk
                self._note("chunk", number=episode.chunks, sequence=sequence, rows=len(chunk.rows))
            if not rules.paced or rules.approve == "every":
                chunk.lead = 0
            if rules.approve == "every" or (rules.approve == "first" and not lease.may_act):
                lease.unapproved = chunk
                self._ask("chunk", chunk.rows)
            else:
                episode.load(chunk, self.under_way)
        lease.learning = False
        self._wait(now, lease, "chunk")

    def observe(self, now: float, lease_id: str, sequence: int) -> None:
        """Ask for a report without acting. Rows left from a prefetch run first."""
        lease = self._turn(now, lease_id, sequence)
        self._open_episode().lead = 0
        self._wait(now, lease, "chunk")

    def await_label(self, now: float, lease_id: str, sequence: int) -> None:
        self._wait(now, self._turn(now, lease_id, sequence), "label")
        if self.prompt is None or self.prompt.kind != "label":
            self._answer(self.label)

    # The operator, and anyone with the token.

    def stop(self, now: float, who: str) -> None:
        self.stopped, self.halt_confirmed = self.stopped or who, False
        self._note("stop", by=who)
        self._interrupt(now, "stopped")
        self.poll(now)

    def release(self, now: float, who: str) -> None:
        self.poll(now)
        if self.halted:
            self.stopped = self.fault = None
            self._cut_torque = False
            self._note("release", by=who)

    def resume(self, who: str) -> None:
        """Let runs move the arm again. Said during a halt, it is not kept for later."""
        if self.runs_paused and not self.halted:
            self.runs_paused = False
            self._note("resume", by=who)

    def decide(self, now: float, number: int, yes: bool) -> None:
        """Answer a prompt. One that has been withdrawn or replaced takes no answer."""
        self.poll(now)
        prompt, lease, episode = self.prompt, self.lease, self.episode
        if prompt is None or prompt.number != number or lease is None:
            return
        self.prompt = None
        if prompt.kind == "label":
            self.label = yes
            self._note("label", episode=self.episodes, success=yes)
            if lease.waiting == "label":
                self._answer(yes)
            return
        self._note("approve" if yes else "reject", number=number, kind=prompt.kind)
        if not yes:
            lease.may_park &= prompt.kind != "park"  # or the client's close would make the move just refused
            self._interrupt(now, "rejected")
        elif episode and lease.unapproved:
            episode.load(lease.unapproved, self.under_way)
            lease.unapproved, lease.may_act = None, True
        else:
            lease.may_home, lease.may_start, lease.may_act = True, prompt.kind == "start", False

    def park(self, now: float) -> None:
        """The operator's key, which is its own approval, also for powering an arm found away from home."""
        self.poll(now)
        if self.halted or self.arm is None:
            return
        self._note("park", by="the operator")
        if self.phase == "parking":  # between episodes: it is to stay at home
            self._withdraw("parked")
            return
        self._interrupt(now, "parked")
        self._park()
        if not self.powered and not self.arm.limits.at_home(self.position):
            self._enter("parking")

    def cut_torque(self, now: float) -> None:
        """The operator's confirmed key. It stops too, or a client could power the arm in their hands."""
        self.stopped = None  # so that the latch tells a later server's operator of this
        self.stop(now, "the operator, who cut torque")
        self._note("cut_torque", by="the operator")
        self._cut_torque = self.arm is not None

    def shut_down(self, now: float) -> None:
        self.poll(now)
        if not self.closing:
            self.closing = True
            self._note("shutdown")
            self.prompt = None
            if self.lease and self.lease.waiting in ("reset", "label"):
                self._answer(RobotError("the server is shutting down", "shutdown"))
            if self.phase != "parking":
                self._interrupt(now, "shutdown")
                self._park()

    @property
    def finished(self) -> bool:
        """Whether a server that is shutting down has nothing left to wait for."""
        busy = self.phase == "parking" or (self.arm is not None and self.under_way is not None)
        return self.closing and (self.fault is not None or not (busy or self._cut_torque))

    @property
    def may_close(self) -> bool:
        """Whether `driver.close()`, which may cut torque, is safe."""
        if self.arm is None:
            return self.under_way is None
        if self.fault is not None or self.position is None or self.arm.torque or self.under_way:
            return False
        return self.arm.torque is False or (not self.halted and self.arm.limits.at_home(self.position))

    def _turn(self, now: float, lease_id: str, sequence: int) -> Lease:
        lease = self.holder(now, lease_id)
        lease.take_turn(sequence)
        return lease

    def _open_episode(self) -> Episode:
        if self.episode is not None and not self.episode.closed:
            return self.episode
        raise (
            self.halt_error() if self.halted else RobotError("no episode is running; call reset()", "episode")
        )

    def _wait(self, now: float, lease: Lease, request: Literal["chunk", "label"]) -> None:
        lease.waiting = request
        self._report_if_due(now)
