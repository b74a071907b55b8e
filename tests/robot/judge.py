"""The robot's promises, judged from the driver's own log.

Between the driver's lines, a test writes marks of what it did or saw:
  asked      something is about to ask for motion: a reset, a close, a signal
  stopped    a stop was confirmed            releasing  it is about to be released
  holding    no motion is due until `asked`  parked     the arm must be limp at home by now
  void       no row with a tag in [first, last] may run from now on
  reported   of the rows in [first, last], the client was told that exactly `tags` ran
  doubtful   the next command raises, and may take effect all the same; the one before may then be sent again
  cut        the operator confirmed the key that cuts torque
  approved   the operator approved a move from the pose `shown`
  blind      a live camera is known to be frozen, so no row may run     sighted    until it is live again
  began      an episode has begun, and its first pose is due to be `start`
  scored     an episode's reports said `reward` and `ticks`; the driver gave 1 a tick, `earned` in all, and
             its clock ran for at least `due` ticks
  pushed     a hand has moved the arm; an approval that has not been acted on is spent
  sent       rows up to the tag `last` have been sent; a hand's target (its tag is a fraction) voids them
  observed   the client has had an observation; rows that it makes without one since a hand's target are void
  hand_on    the hand has asked for the arm, so no row may run          hand_off   until it has let go
  hand_barred  no episode is running and approved, so no hand may act   hand_allowed  until one is
  hand_lost  the teleop has failed in an episode; no target is due after 0.3 s, until a release or a restart
"""

from collections import Counter

import numpy as np

from tests.robot.logged_arm import HZ, STEP, TOLERANCE


class Judge:
    def __init__(self, timed=True):
        self.broken = []
        self.commands, self.seen = 0, Counter()
        self.torque = self.stopped = self.asked = self.cut = self._pushed = self._blind = False
        self._shown = None
        self._timed = timed
        self._target = self._certain = None
        self._ran, self._void = [0.0], []
        self._ticks, self._ticks_at = 0.0, 0.0
        self._hand_on = self._hand_drives = self._hand_unseen = self._hand_barred = False
        self._sent, self._outdated, self._lost_at = 0, 0, None

    def read(self, events):
        for event in events:
            kind = event["event"]
            self.seen[kind] += 1
            if kind in ("command", "torque", "close") and not (self.cut and event.get("on") is False):
                self._require(
                    not self.stopped or (kind == "close" and not self.torque), "4: moved while stopped", event
                )
                self._require(self.asked or kind == "close", "1, 4: moved though nobody asked", event)
            getattr(self, f"_on_{kind}")(event)
        return self

    def _require(self, kept, promise, event):
        if not kept:
            self.broken.append(f"promise {promise}: {event}")

    def _on_command(self, event):
        target, self.commands = np.array(event["target"]), self.commands + 1
        start = self._target if self.torque else event["pose"]
        self._require(
            np.isfinite(target).all() and np.abs(target[:2]).max() <= 1.2, "5: a wild target", event
        )
        self._require(np.abs(target - start)[:2].max() <= STEP + 1e-7, "2: too long a step", event)
        if self._pushed:
            near = np.abs(np.subtract(self._shown, event["pose"]))[:2].max() <= TOLERANCE
            self._require(near, "1: an approval outlived the pose that it showed", event)
        self._shown, self._pushed = None, False
        if self._timed:  # a leaky bucket: a quarter tick of slack, and half a tick for the call itself
            self._ticks = max(0.0, self._ticks - (event["time"] - self._ticks_at) * HZ) + 1
            self._ticks_at = event["time"]
            self._require(self._ticks <= 1.75 + 1e-6, "2: ticks came in a burst", event)
        if self._lost_at is not None:
            self._require(event["time"] <= self._lost_at + 0.3, "10: moved after the hand was lost", event)
        new = (tag := target[2]) != start[2] and not np.array_equal(target, self._certain)
        if new and tag % 1:
            self.seen["hand's target"] += 1
            self._require(not self._hand_barred, "9: a hand acted outside an approved episode", event)
            self._require(not self._blind, "5: a hand drove with a frozen camera", event)
            self._hand_drives, self._hand_unseen, self._outdated = True, True, self._sent
        elif new:
            self._require(not self._hand_on, "9: a row ran under the hand", event)
            self._require(tag > self._outdated, "9: a row from before a take-over ran after it", event)
            self._require(tag > self._ran[-1], "5: a row ran twice or out of order", event)
            self._require(
                not any(first <= tag <= last for first, last in self._void), "5: a void row ran", event
            )
            self._require(not self._blind, "5: a row ran with a frozen camera", event)
            self._ran.append(tag)
        self._target = target

    def _on_torque(self, event):
        if event["on"]:
            near = self._target is not None and np.abs(self._target - event["pose"])[:2].max() <= STEP
            self._require(self.torque or near, "2: torque came on with an old target", event)
        else:
            self._require(self.cut or _at_home(event), "3: torque went off away from home", event)
        self.torque, self.cut = event["on"], self.cut and event["on"]

    def _on_close(self, event):
        self._require(not self.torque or _at_home(event), "3: closed away from home", event)
        self.torque = False

    def _on_boot(self, event):
        self.asked, self._lost_at = False, None

    def _on_holding(self, event):
        self.asked = False

    def _on_sent(self, event):
        self._sent = event["last"]
        if self._hand_drives or self._hand_unseen:
            self._outdated = self._sent

    def _on_observed(self, event):
        self._hand_unseen = False

    def _on_hand_on(self, event):
        self._hand_on = True

    def _on_hand_off(self, event):
        self._hand_on = self._hand_drives = False

    def _on_hand_barred(self, event):
        self._hand_barred = True

    def _on_hand_allowed(self, event):
        self._hand_barred = False

    def _on_hand_lost(self, event):
        self._lost_at = self._lost_at or event["time"]

    def _on_asked(self, event):
        self.asked, self._shown, self._pushed = True, None, False

    def _on_approved(self, event):
        self._shown, self._pushed = event["shown"], False

    def _on_pushed(self, event):
        self._pushed = self._shown is not None

    def _on_blind(self, event):
        self._blind = True

    def _on_sighted(self, event):
        self._blind = False

    def _on_began(self, event):
        near = np.abs(np.subtract(event["start"], event["pose"][:2])).max() <= TOLERANCE
        self._require(self.torque and near, "1: an episode began away from its start", event)

    def _on_scored(self, event):
        counted = event["reward"] == event["ticks"] == event["earned"] >= event["due"]
        self._require(counted, "7: a tick's reward was lost", event)

    def _on_stopped(self, event):
        self.stopped = True

    def _on_releasing(self, event):
        self.stopped = self.asked = self.cut = False
        self._lost_at = None

    def _on_doubtful(self, event):
        self._certain = self._target

    def _on_cut(self, event):
        self.cut = True

    def _on_parked(self, event):
        self._require(not self.torque and _at_home(event), "6: not parked", event)

    def _on_void(self, event):
        self._shown, self._pushed = None, False
        self._void = [*self._void[-20:], (event["first"], event["last"])]  # older tags fail by their order

    def _on_reported(self, event):
        ran = [tag for tag in self._ran if event["first"] <= tag <= event["last"]]
        self._require(ran == event["tags"], f"7: the rows that ran were {ran}", event)


def _at_home(event):
    return np.abs(event["pose"][:2]).max() <= TOLERANCE
