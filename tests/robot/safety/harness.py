"""The state machine on a made-up clock, with a perfect arm and no threads."""

import numpy as np

from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import (
    Answer,
    Chunk,
    HandInput,
    Note,
    Reading,
    Report,
    SafetyRules,
    Scene,
    Source,
    TickResult,
)
from rollwright.robot.safety.states import EPISODE, PLAYING, StateChange
from tests.robot.judge import Judge
from tests.robot.logged_arm import HZ, MAX_TAG, STEP, TOLERANCE, rows
from tests.robot.logged_hand import hand_target


def limits(park_path=(), start=None):
    step = np.array([STEP, STEP, MAX_TAG])
    return JointLimits(
        names=["shoulder", "elbow", "tag"],
        dtype=np.dtype(np.float32),
        low=np.array([-1.0, -1, 0]),
        high=np.array([1, 1, MAX_TAG]),
        step=step,
        park_step=step / 2,
        home=[0, 0, None],
        park_path=park_path,
        start=start,
        home_tolerance=np.full(3, TOLERANCE),
        max_tracking_error=np.full(3, 0.3),
    )


class Harness:
    def __init__(self, park_path=(), start=None, **rules):
        self.rules = SafetyRules(limits(park_path, start), HZ, **{"hardware": True, **rules})
        self.judge = Judge(timed=False)
        self.now, self.pose, self.target = 0.0, np.zeros(3), np.array([0.9, 0.9, 0])
        self.torque = self.blocked = self.unreadable = False
        self.targets, self.answers, self.notes = [], [], []
        self.outcome, self.scored = TickResult(1.0), 0
        self.frozen, self.doubts = "", ()
        self._reports, self._earned, self._missed = [], 0.0, 0  # in this episode
        self.lease, self.beating, self.sequence, self.next_tag, self.report = None, True, 0, 1, None
        self.hand = None  # or the goal to which it pulls, or "lost"
        self.given, self.latched, self.hand_alone = None, False, False
        self.transitions = set()
        self._boots = 0
        self.boot()

    @property
    def snapshot(self):
        return self.machine.snapshot(self.now)

    def boot(self, stopped=None):
        self._boots += 1
        self.boot_id = f"boot {self._boots}"
        self.machine = Machine(self.rules, self.boot_id, stopped)
        self.given = None
        self.mark("boot")

    def mark(self, event, **details):
        self.judge.read([{"event": event, "time": self.now, "pose": self.pose.tolist(), **details}])

    def connect(self, lease="a", duration_s=None, cooldown_s=0, unattended=False, knows_hand=True):
        self.machine.connect(self.now, lease, lease, unattended=unattended, knows_hand=knows_hand)
        self.machine.set_timing(self.now, lease, duration_s, cooldown_s, anew=True)
        self.lease, self.beating, self.unattended = lease, True, unattended
        return self

    def ask(self, request, *arguments):
        self.sequence += 1
        getattr(self.machine, request)(self.now, self.lease, self.sequence, *arguments)

    def reset(self, name=""):
        self.ask("reset", Scene(name=name, hand_alone=self.hand_alone))
        self.mark("asked")

    def chunk(self, count, prefetch_rows=0, **kwargs):
        self.next_tag += count
        made = rows(self.next_tag - count, count, **kwargs).astype(np.float64)
        self.mark("sent", last=self.next_tag - 1)
        return Chunk(list(made), self.boot_id, self.report.episode, self.report.observation, prefetch_rows)

    def submit(self, count, **kwargs):
        self.ask("submit", self.chunk(count, **kwargs))

    def start(self, **timing):
        """Connect, and get to an episode's first observation."""
        self.connect(**timing).reset()
        self.answer()
        return self

    def run(self, count, **kwargs):
        self.submit(count, **kwargs)
        return self.answer()

    def answer(self, approve=True):
        """Tick until the next answer."""
        for _ in range(100 * HZ):
            self.collect()
            if self.answers:
                return self.answers.pop(0)
            if approve and self.snapshot.prompt:
                self.decide(True)
            self.tick()
        raise AssertionError("no answer")

    def decide(self, yes):
        prompt = self.snapshot.prompt
        self.machine.decide(self.now, prompt.number, yes)
        if yes and prompt.kind not in ("label", "review"):
            self.mark("approved", shown=prompt.start.tolist())

    def push(self):
        """A hand moves the shoulder, too little for a powered arm to count as blocked."""
        self.pose[0] += -0.2 if self.pose[0] > 0 else 0.2
        self._missed += 1  # an approval that is withdrawn takes a tick
        self.mark("pushed")

    def engage(self, engaged):
        """The operator's keys."""
        self.machine.engage(self.now, engaged)
        if self.rules.teleop and self.snapshot.state in EPISODE and not self.snapshot.hand_alone:
            self.latched = engaged
            if engaged:
                self.mark("hand_on")

    def read_hand(self):
        """Between two ticks. Where nothing is asked, the last answer stays, for the machine to ignore."""
        query = self.snapshot.hand
        if query is None or query.episode is None:
            return
        if self.hand == "lost":
            self.given = HandInput(query.turn, lost="unplugged")
            return
        self.given = HandInput(query.turn, self.hand and hand_target(self.hand, self.target[2]))
        self.mark("hand_on" if self.hand or self.latched else "hand_off")

    def let_go(self):
        if self.torque and not self.blocked:
            self.pose[:2] = self.target[:2]

    def wait(self, seconds):
        for _ in range(round(seconds * HZ)):
            self.tick()

    def lag(self, seconds):
        """Time in which no tick comes."""
        self.now += seconds
        self._missed += seconds * HZ

    def tick(self):
        self.finish(self.begin())

    def begin(self):
        self.now += 1 / HZ
        self.machine.poll(self.now)
        if self.beating and self.snapshot.lease:
            self.machine.heartbeat(self.now, self.snapshot.lease)
        held = self.target.copy() if self.torque else None
        position = None if self.unreadable else self.pose.copy()
        if self.rules.teleop:
            robot = self.snapshot
            self.mark("hand_allowed" if robot.state in PLAYING and robot.chunks else "hand_barred")
            if self.given and self.given.lost and robot.hand.episode and self.given.turn == robot.hand.turn:
                self.mark("hand_lost")
        return self.machine.tick(self.now, Reading(position, held, "", self.frozen, self.doubts, self.given))

    def finish(self, command):
        if command is not None:
            self.perform(command)
            self.scored += command.scored
            self._earned += command.scored and (self.outcome.reward or 0)
            self.machine.done(self.now, self.outcome if command.scored else None)
        self.collect()
        self.read_hand()

    def perform(self, command):
        if command.target is not None:
            assert command.source in Source
            self.mark("command", target=command.target.tolist())
            self.target = command.target.copy()
            self.targets.append(self.target)
        if command.torque is not None:
            self.mark("torque", on=command.torque)
            self.torque = command.torque
        if self.torque:
            self.pose = np.array([*(self.pose if self.blocked else self.target)[:2], self.target[2]])

    def collect(self):
        items = self.machine.take_outputs()
        self.transitions |= {item for item in items if isinstance(item, StateChange)}
        self.notes += [item for item in items if isinstance(item, Note)]
        for item in items:
            if isinstance(item, Answer):
                self.answers.append(item.content)
            if isinstance(item, Answer) and isinstance(item.content, Report):
                self._log_report(item.content)

    def _log_report(self, report):
        self.report = report
        self.mark("observed")
        if report.observation == 1:
            self._reports, self._earned, self._missed = [], 0.0, 0
            self.latched = self.snapshot.hand_alone
            self.mark("hand_off")
            self.mark("began", start=(self.rules.limits.start or [0, 0])[:2])
        self._reports.append(report)
        rewards = [one.reward for one in self._reports]
        if report.end_reason and None not in rewards and self.outcome == TickResult(1.0):
            ticks = sum(len(one.executed) + one.waiting_ticks for one in self._reports)
            due = int(self.snapshot.used_s * HZ - self._missed - 0.5)  # it may end in a tick that never ran
            self.mark("scored", reward=sum(rewards), ticks=ticks, earned=self._earned, due=due)

    def said(self, event):
        self.collect()
        return [note.details for note in self.notes if note.event == event]

    def stands_still(self, seconds=5):
        before = len(self.targets), self.torque
        self.wait(seconds)
        return (len(self.targets), self.torque) == before

    def is_parked(self):
        return not self.torque and not self.pose[:2].any()
