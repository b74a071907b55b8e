"""All that can happen to the state machine, also in the middle of a tick, and what must hold after each."""

import contextlib
import copy

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rollwright.robot import RobotError
from rollwright.robot.safety.episode import Stage
from rollwright.robot.safety.messages import Mark, Report, Source
from rollwright.robot.safety.states import EPISODE, HALTS, PARKS, PLAYING, State
from tests.robot.safety.harness import Harness

joints = st.sampled_from([0.8, -0.6, 0.17, 1.1, -1.1, 0.0])
goals = st.tuples(joints, joints)
MARKS = [
    Mark(success=True),
    Mark(success=False),
    Mark(void=True),
    Mark(stages=1),
    Mark(stages=2),
    Mark(note="a note"),
]
refusable = contextlib.suppress(RobotError)


class Promises(RuleBasedStateMachine):
    @initialize(
        approve=st.sampled_from(["never", "first", "every"]),
        flags=st.fixed_dictionaries(
            dict.fromkeys(
                ["wait_for_scene", "ask_success", "park_on_disconnect", "paced", "teleop"], st.booleans()
            )
        ),
        start=st.sampled_from([None, [0.3, -0.2, None]]),
        rubric=st.sampled_from([(), ("grasped", "placed")]),
    )
    def begin(self, approve, flags, start=None, rubric=()):
        self.h = Harness(
            [[None, 0.2, None]], start, approve=approve, max_chunk_age_s=1, rubric=rubric, **flags
        )
        self.h.start(duration_s=1)
        self.command, self.sent, self.owed, self.leases = None, [], 0, 0

    def void(self):
        """No row sent so far may run, once the one under way has."""
        self.end_tick()
        self.h.mark("void", first=0, last=self.h.next_tag - 1)

    def end_tick(self):
        command, self.command = self.command, None
        self.h.finish(command)

    @rule(ticks=st.sampled_from([1, 2, 7, 30, 100]), approve=st.booleans())
    def time_passes(self, ticks, approve):
        self.end_tick()
        for _ in range(ticks):
            if approve and self.h.snapshot.prompt:
                self.h.decide(True)
            self.h.tick()

    @rule()
    def a_tick_begins(self):
        self.end_tick()
        self.command = self.h.begin()
        if self.command and self.command.source is Source.POLICY:
            assert self.h.snapshot.state is State.RUNNING
        if self.command and self.command.source is Source.OPERATOR:
            assert self.h.snapshot.state is State.TAKEN_OVER

    @rule()
    def the_driver_hangs(self):
        self.h.machine.report_fault(self.h.now, "hung")
        self.void()
        self.h.mark("holding")

    @precondition(lambda self: self.command)
    @rule(took_effect=st.booleans())
    def the_driver_raises(self, took_effect):
        command, self.command = self.command, None
        self.h.mark("doubtful")
        if took_effect:
            self.h.perform(command)
        self.h.machine.failed(self.h.now, "raised")
        self.h.mark("holding")

    @precondition(lambda self: self.h.snapshot.state is State.RUNNING and not self.owed)
    @rule(goal=goals, trouble=st.sampled_from(["raises", "raises too late", "jams"]))
    def trouble_strikes_in_mid_chunk_and_the_operator_parks(self, goal, trouble):
        self.it_acts(20, goal, 0)
        self.time_passes(2, approve=True)
        self.a_tick_begins()
        if trouble == "jams":
            self.h.blocked = True
        elif self.command:
            self.the_driver_raises(took_effect=trouble != "raises")
        self.the_operator_presses("r")
        self.the_operator_presses("h")
        self.time_passes(30, approve=False)

    @rule(duration_s=st.sampled_from([0.1, 1, 100]), cooldown_s=st.sampled_from([0, 0.3]), run=st.booleans())
    def a_client_connects(self, duration_s, cooldown_s, run):
        self.leases += 1
        with refusable:
            self.h.connect(f"client {self.leases}", duration_s, cooldown_s, run)
            self.void()

    @rule(hand_alone=st.sampled_from([False, False, False, True]))
    def it_resets(self, hand_alone=False):
        self.h.hand_alone = hand_alone
        with refusable:
            self.h.reset()
            self.owed += 1
            self.void()

    @rule(count=st.integers(1, 20), goal=goals, prefetch_rows=st.sampled_from([0, 3]))
    def it_acts(self, count, goal, prefetch_rows):
        h = self.h
        chunk = h.chunk(count, prefetch_rows, goal=goal)
        self.sent.append((h.lease, h.sequence + 1, chunk))
        try:
            h.ask("submit", chunk)
            self.owed += 1
        except RobotError:
            h.mark("void", first=chunk.rows[0][2], last=chunk.rows[-1][2])
            self.sent.pop()

    @precondition(lambda self: self.h.snapshot.state is State.RUNNING and not self.owed)
    @rule(goal=goals)
    def it_acts_for_a_while(self, goal):
        self.it_acts(20, goal, 0)
        self.time_passes(7, approve=True)

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(0, 3))
    def a_message_is_repeated(self, back):
        lease, sequence, chunk = self.sent[-1 - back % len(self.sent)]
        with refusable:
            self.h.machine.submit(self.h.now, lease, sequence, chunk)
            raise AssertionError("a repeated chunk was accepted")

    @rule(request=st.sampled_from([("observe",), ("await_label",), ("await_label", True)]))
    def it_asks(self, request):
        with refusable:
            self.h.ask(*request)
            self.owed += 1

    @rule()
    def it_is_interrupted(self):
        with refusable:
            self.h.machine.abandon(self.h.now, self.h.lease)
            self.void()

    @rule(how=st.sampled_from(["closes", "dies", "freezes"]))
    def it_goes(self, how):
        h = self.h
        if how == "freezes":
            h.beating = False
            self.time_passes(100, approve=False)
        elif how == "dies":
            h.machine.drop(h.now, h.lease, "died")
        else:
            with refusable:
                h.machine.leave(h.now, h.lease)
                h.mark("asked")
        assert h.snapshot.lease is None
        self.void()

    @precondition(lambda self: self.h.snapshot.prompt)
    @rule(yes=st.booleans(), late=st.booleans())
    def the_operator_answers(self, yes, late):
        prompt = self.h.snapshot.prompt
        if late:
            self.h.machine.decide(self.h.now, prompt.number - 1, yes)
        else:
            self.h.decide(yes)
        needs_stage = prompt.kind == "label" and self.h.rules.rubric and not yes
        assert (self.h.snapshot.prompt is prompt) == bool(late or needs_stage)
        if not (yes or late):
            self.void()

    @rule(mark=st.sampled_from(MARKS), running=st.booleans())
    def the_operator_labels(self, mark, running):
        h = self.h
        h.machine.poll(h.now)
        before = h.snapshot
        label = before.running_label if running else before.last_label
        h.machine.label(h.now, label.episode if label else 0, mark)
        if label and running and h.snapshot.running_label is None:
            assert h.snapshot.state is State.PARKING and (mark.void or before.stage is Stage.STARTED)
            self.void()
        else:
            assert h.snapshot.state is before.state  # no correction or note moves or halts the arm

    @rule(ticks=st.sampled_from([1, 30]))
    def the_operator_writes(self, ticks):
        h = self.h
        self.end_tick()
        h.machine.write(h.now, "a console", True)
        resting = h.snapshot.at_rest
        for _ in range(ticks):
            h.tick()
            assert h.snapshot.at_rest or not resting or h.snapshot.lease is None
        h.machine.write(h.now, "a console", False)

    @rule(key=st.sampled_from("ssrrrhtg"))
    def the_operator_presses(self, key):
        h = self.h
        if key in "st":
            if key == "s":
                h.machine.stop(h.now, "me")
            else:
                h.machine.cut_torque(h.now)
            self.void()
            h.mark("stopped")
            if key == "t":
                h.mark("cut")
        elif key == "r" and h.snapshot.halt:
            self.end_tick()
            h.mark("releasing")
            h.machine.release(h.now, "me")
        elif key == "g":
            h.machine.resume(h.now, "me")
        elif key == "h" and not h.snapshot.halt:
            h.mark("asked")
            h.machine.park(h.now)

    @rule(blocked=st.booleans(), unreadable=st.sampled_from([False, False, True]))
    def the_arm_changes(self, blocked, unreadable):
        self.h.blocked, self.h.unreadable = blocked, unreadable

    @precondition(lambda self: self.h.snapshot.prompt)
    @rule(when=st.sampled_from(["asked", "approved", "a tick later"]))
    def a_hand_moves_the_arm(self, when):
        h = self.h
        self.end_tick()
        if when != "asked":
            h.decide(True)
        if when == "a tick later":
            h.tick()
        h.push()
        h.tick()
        h.let_go()

    @precondition(lambda self: self.h.rules.teleop)
    @rule(hand=st.one_of(goals, st.sampled_from([None, "lost"])), ticks=st.sampled_from([0, 1, 3, 20]))
    def the_teleop_gives(self, hand, ticks):
        self.h.hand = hand
        if ticks:
            self.time_passes(ticks, approve=False)

    @rule(engaged=st.booleans())
    def the_operator_engages(self, engaged):
        self.end_tick()
        self.h.engage(engaged)

    @precondition(lambda self: self.h.rules.teleop and self.h.snapshot.state in PLAYING and not self.owed)
    @rule(
        goal=goals, prefetch_rows=st.sampled_from([0, 15]), then=st.sampled_from([None, "lost", (0.3, 0.3)])
    )
    def a_hand_takes_over_in_mid_chunk(self, goal, prefetch_rows, then):
        self.h.hand = None
        self.it_acts(20, (0.8, 0.8), prefetch_rows)
        self.time_passes(4, approve=True)
        self.the_teleop_gives(goal, 4)
        self.the_teleop_gives(then, 3)

    @rule(frozen=st.booleans())
    def the_camera_changes(self, frozen):
        self.end_tick()
        self.h.frozen = "the camera is frozen" if frozen else ""
        self.h.mark("blind" if frozen else "sighted")

    @rule(killed=st.booleans())
    def the_server_restarts(self, killed):
        h = self.h
        self.end_tick()
        if not killed:
            due = h.snapshot.torque and not h.snapshot.halt
            h.mark("asked")
            h.machine.shut_down(h.now)
            for _ in range(1000):
                if not h.snapshot.finished:
                    h.tick()
            assert h.snapshot.finished
            if due and not h.snapshot.fault:
                h.mark("parked")
            if h.snapshot.may_close:
                h.mark("close")
                h.torque = False
        h.blocked, h.answers, self.owed = False, [], 0
        if h.torque:
            h.pose = h.target.copy()
        h.boot(h.snapshot.stopped_by)
        self.void()

    @invariant()
    def a_paused_run_has_nothing_under_way(self):
        h = self.h
        if h.snapshot.runs_paused and h.snapshot.lease and h.unattended:
            assert h.snapshot.state in (State.IDLE, *PARKS, *HALTS) and h.snapshot.request != "reset"
            left = copy.deepcopy(h.machine)
            left.leave(h.now, h.lease)
            assert left.snapshot(h.now).state is h.snapshot.state  # its going does not park the arm

    @invariant()
    def a_halt_has_a_cause_and_a_question_its_state(self):
        robot = self.h.snapshot
        assert (robot.state in HALTS) == bool(robot.stopped_by or robot.fault)
        kind = robot.prompt and robot.prompt.kind
        assert robot.state is State.ASKING_RESET or kind not in ("park", "start")
        assert robot.state is State.ASKING_CHUNK or kind != "chunk"

    @invariant()
    def only_a_running_episode_can_be_ended_and_no_halt_is_a_success(self):
        robot = self.h.snapshot
        assert (robot.running_label is not None) == (robot.state in EPISODE)
        assert not (robot.last_label and robot.last_label.cut_short and robot.last_label.success)

    @invariant()
    def no_promise_is_broken(self):
        assert self.h.judge.broken == []

    @invariant()
    def each_request_gets_one_answer_and_no_state_is_a_number(self):
        h = self.h
        h.collect()
        for answer in h.answers:
            self.owed -= 1
            if isinstance(answer, Report):
                assert answer.reward is None or answer.reward >= len(answer.executed)
                assert answer.reward is None or not answer.executed or sum(answer.rewards) == answer.reward
                for target, by_hand in zip(answer.executed, answer.intervention, strict=True):
                    assert by_hand or target[2] % 1 == 0
                assert bool(answer.end_reason) == (answer.truncated or answer.terminated)
                assert answer.terminated == (answer.end_reason == "success")
        h.answers = []
        assert self.owed == bool(h.snapshot.request)

    @invariant()
    def no_row_waits_to_run_while_the_operator_is_asked_or_the_arm_is_halted_or_taken_over(self):
        robot = self.h.snapshot
        if robot.prompt or robot.halt or robot.lease is None or robot.state is State.TAKEN_OVER:
            assert not robot.rows_left


INVARIANTS = [
    name for name, member in vars(Promises).items() if hasattr(member, "hypothesis_stateful_invariant")
]
