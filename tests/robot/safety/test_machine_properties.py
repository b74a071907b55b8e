"""Any order of events, including events in the middle of a tick, keeps every promise."""

import contextlib

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rollwright.robot import RobotError
from rollwright.robot.safety.messages import Report
from tests.robot.safety.bench import Bench

joints = st.sampled_from([0.8, -0.6, 0.17, 1.1, -1.1, 0.0])
goals = st.tuples(joints, joints)
refusable = contextlib.suppress(RobotError)


class Promises(RuleBasedStateMachine):
    @initialize(
        approve=st.sampled_from(["never", "first", "every"]),
        flags=st.fixed_dictionaries(
            dict.fromkeys(["wait_for_scene", "ask_success", "park_on_disconnect", "paced"], st.booleans())
        ),
    )
    def begin(self, approve, flags):
        self.b = Bench(approve=approve, max_chunk_age_s=1, park_path=[[None, 0.2, None]], **flags)
        self.b.start(duration_s=1)
        self.order, self.sent, self.owed, self.leases = None, [], 0, 0

    def void(self):
        """No row sent so far may run, once the one under way has."""
        self.end_tick()
        self.b.mark("void", first=0, last=self.b.next_tag - 1)

    def end_tick(self):
        order, self.order = self.order, None
        self.b.finish(order)

    @rule(ticks=st.sampled_from([1, 2, 7, 30, 100]), approve=st.booleans())
    def time_passes(self, ticks, approve):
        self.end_tick()
        for _ in range(ticks):
            if approve and self.b.machine.prompt:
                self.b.decide(True)
            self.b.tick()

    @rule()
    def a_tick_begins(self):
        self.end_tick()
        self.order = self.b.begin()

    @precondition(lambda self: self.order)
    @rule(took_effect=st.booleans())
    def the_driver_raises(self, took_effect):
        order, self.order = self.order, None
        self.b.mark("doubtful")
        if took_effect:
            self.b.perform(order)
        self.b.machine.failed(self.b.now, "raised")
        self.b.mark("holding")

    @precondition(lambda self: self.b.machine.phase == "running" and not self.owed)
    @rule(goal=goals, trouble=st.sampled_from(["raises", "raises too late", "jams"]))
    def trouble_strikes_in_mid_chunk_and_the_operator_parks(self, goal, trouble):
        self.it_acts(20, goal, 0), self.time_passes(2, approve=True), self.a_tick_begins()
        if trouble == "jams":
            self.b.blocked = True
        elif self.order:
            self.the_driver_raises(took_effect=trouble != "raises")
        self.the_operator_presses("r"), self.the_operator_presses("h"), self.time_passes(30, approve=False)

    @rule(duration_s=st.sampled_from([0.1, 1, 100]), cooldown_s=st.sampled_from([0, 0.3]), run=st.booleans())
    def a_client_connects(self, duration_s, cooldown_s, run):
        self.leases += 1
        with refusable:
            self.b.connect(f"client {self.leases}", duration_s, cooldown_s, run)
            self.void()

    @rule()
    def it_resets(self):
        with refusable:
            self.b.reset()
            self.owed += 1
            self.void()

    @rule(count=st.integers(1, 20), goal=goals, lead=st.sampled_from([0, 3]))
    def it_acts(self, count, goal, lead):
        b = self.b
        chunk = b.chunk(count, lead, goal=goal)
        self.sent.append((b.lease, b.sequence + 1, chunk))
        try:
            b.ask("submit", chunk)
            self.owed += 1
        except RobotError:
            b.mark("void", first=chunk.rows[0][2], last=chunk.rows[-1][2])
            self.sent.pop()

    @precondition(lambda self: self.b.machine.phase == "running" and not self.owed)
    @rule(goal=goals)
    def it_acts_for_a_while(self, goal):
        self.it_acts(20, goal, 0)
        self.time_passes(7, approve=True)

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(0, 3))
    def a_message_is_repeated(self, back):
        lease, sequence, chunk = self.sent[-1 - back % len(self.sent)]
        with refusable:
            self.b.machine.submit(self.b.now, lease, sequence, chunk)
            raise AssertionError("a repeated chunk was accepted")

    @rule(request=st.sampled_from(["observe", "await_label"]))
    def it_asks(self, request):
        with refusable:
            self.b.ask(request)
            self.owed += 1

    @rule()
    def it_is_interrupted(self):
        with refusable:
            self.b.machine.abandon(self.b.now, self.b.lease)
            self.void()

    @rule(how=st.sampled_from(["closes", "dies", "freezes"]))
    def it_goes(self, how):
        b = self.b
        if how == "freezes":
            b.beating = False
            self.time_passes(100, approve=False)
        elif how == "dies":
            b.machine.drop(b.now, b.lease, "died")
        else:
            with refusable:
                b.machine.leave(b.now, b.lease)
                b.mark("asked")
        assert b.machine.lease is None
        self.void()

    @precondition(lambda self: self.b.machine.prompt)
    @rule(yes=st.booleans(), late=st.booleans())
    def the_operator_answers(self, yes, late):
        prompt = self.b.machine.prompt
        self.b.machine.decide(self.b.now, prompt.number - late, yes)
        assert (self.b.machine.prompt is prompt) == late
        if not (yes or late):
            self.void()

    @rule(key=st.sampled_from("ssrrrhtg"))
    def the_operator_presses(self, key):
        b = self.b
        if key in "st":
            b.machine.stop(b.now, "me") if key == "s" else b.machine.cut_torque(b.now)
            self.void()
            b.mark("stopped")
            if key == "t":
                b.mark("cut")
        elif key == "r" and b.machine.halted:
            self.end_tick()
            b.mark("releasing"), b.machine.release(b.now, "me")
        elif key == "g":
            b.machine.resume("me")
        elif key == "h" and not b.machine.halted:
            b.mark("asked"), b.machine.park(b.now)

    @rule(blocked=st.booleans(), unreadable=st.sampled_from([False, False, True]))
    def the_arm_changes(self, blocked, unreadable):
        self.b.blocked, self.b.unreadable = blocked, unreadable

    @rule(killed=st.booleans())
    def the_server_restarts(self, killed):
        b = self.b
        self.end_tick()
        if not killed:
            due = b.machine.powered and not b.machine.halted
            b.mark("asked"), b.machine.shut_down(b.now)
            for _ in range(1000):
                if not b.machine.finished:
                    b.tick()
            assert b.machine.finished
            if due and not b.machine.fault:
                b.mark("parked")
            if b.machine.may_close:
                b.mark("close")
                b.torque = False
        b.blocked, b.answers, self.owed = False, [], 0
        if b.torque:
            b.pose = b.target.copy()
        b.boot(b.machine.stopped)
        self.void()

    @invariant()
    def a_paused_run_has_nothing_under_way(self):
        machine, lease = self.b.machine, self.b.machine.lease
        if machine.runs_paused and lease and lease.unattended:
            assert machine.phase in ("idle", "parking") and not (lease.scene or lease.may_park)

    @invariant()
    def no_promise_is_broken(self):
        assert self.b.judge.broken == []

    @invariant()
    def each_request_gets_one_answer_and_no_state_is_a_number(self):
        b = self.b
        b.collect()
        for answer in b.answers:
            self.owed -= 1
            if isinstance(answer, Report):
                assert answer.reward in (len(answer.executed), None)
                assert bool(answer.end_reason) == answer.truncated
        b.answers = []
        assert self.owed == bool(b.machine.lease and b.machine.lease.waiting)

    @invariant()
    def no_row_waits_to_run_while_the_operator_is_asked_or_the_arm_is_halted(self):
        machine = self.b.machine
        if machine.prompt or machine.halted or machine.lease is None:
            assert not (machine.episode and machine.episode.rows)


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=120, stateful_step_count=40)
