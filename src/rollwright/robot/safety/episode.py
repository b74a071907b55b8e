"""The episode clock, and one episode's rows and accounts. Pure: the time is passed in."""

from __future__ import annotations

from collections import deque
from enum import Enum, auto
from typing import Any

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.messages import (
    LEAST_RATE,
    Chunk,
    Command,
    Log,
    Report,
    SafetyRules,
    Source,
    TickResult,
)

DEFAULT_DURATION_S = 120.0
HARDWARE_COOLDOWN_S = 60.0
RATE_KNOWN_S = 2.0  # before this, one late tick says little of the episode's rate


class Clock:
    """Episode length and cooldown, as the client asked within the robot file's caps. A cooldown is no state
    of the machine: it runs on through halts and changes of client."""

    def __init__(self, rules: SafetyRules) -> None:
        self._rules = rules
        self._now = 0.0
        self._cooling_since: float | None = None
        self.set_defaults()

    def set_defaults(self) -> None:
        rules = self._rules
        self.duration_s = rules.max_duration_s  # None where only the env itself ends an episode
        self.set(DEFAULT_DURATION_S if rules.limits else None, HARDWARE_COOLDOWN_S if rules.hardware else 0.0)

    def set(self, duration_s: float | None, cooldown_s: float | None) -> None:
        """None keeps a value as it is."""
        if duration_s is not None:
            self.duration_s = min(duration_s, self._rules.max_duration_s or duration_s)
        if cooldown_s is not None:
            self.cooldown_s = max(cooldown_s, self._rules.min_cooldown_s)

    def advance(self, now: float, parking: bool) -> float:
        """The seconds since the last call. A cooldown counts from the end of parking."""
        elapsed, self._now = now - self._now, now
        if self._cooling_since is not None and parking:
            self._cooling_since = now
        elif not self.cooldown_left(now):
            self._cooling_since = None
        return elapsed

    def has_run_out(self, episode: EpisodeProgress) -> bool:
        rules = self._rules
        ticks_s = episode.ticks / rules.control_hz if rules.limits else 0.0  # so jitter adds no tick
        return self.duration_s is not None and max(episode.used_s, ticks_s) >= self.duration_s - 1e-9

    def start_cooldown(self, now: float) -> None:
        self._cooling_since = now

    def cooldown_left(self, now: float) -> float:
        return 0.0 if self._cooling_since is None else max(0.0, self._cooling_since + self.cooldown_s - now)


class Stage(Enum):
    READY = auto()  # no row has run, so the clock stands still
    STARTED = auto()
    OVER = auto()
    REPORTED = auto()  # the client has been told that it is over


class EpisodeProgress:
    """Each tick of the episode's clock earns a reward, or a slow policy would dodge its share of the cost."""

    def __init__(self, number: int, name: str, rules: SafetyRules, hand_alone: bool = False) -> None:
        self.number, self.name, self.hand_alone = number, name, hand_alone
        self.stage = Stage.READY
        self.report = Report(number, name)
        self.used_s = 0.0
        self.ticks = self.chunks = self.prefetch_rows = 0
        self.rows: deque[Any] = deque()  # what is left of the running chunk
        self.overruled: deque[Any] = deque()  # and of one that a hand outranks: these only count its ticks
        self.approved = False  # a chunk has been let through, so a hand may act
        self.outdated = False  # a hand has had the arm since the last report, or had it then
        self.only_observing = False  # the client's request is for an observation, and has no chunk
        self._warned: set[str] = set()
        self._paced, self._dt = rules.paced and rules.limits is not None, 1 / rules.control_hz
        self._observation, self._observed_at = 0, 0.0
        self._reward: float | None = 0.0  # not yet given to a row
        self._ticked_s = self._moved_s = -self._dt  # on the episode's clock, the last tick and the last row

    @property
    def ticks_left(self) -> int:
        return len(self.rows) + len(self.overruled)

    @property
    def proposed(self) -> Any:
        """The policy's row for the next tick, if it has one."""
        rows = self.rows or self.overruled
        return rows[0] if rows and not self.hand_alone else None

    @property
    def slow_rate_hz(self) -> float | None:
        """The rate so far, if it is too low. A missed tick earns nothing: `outcome()` may count events, so
        its value cannot be scaled to the time lost."""
        if not (self._paced and self.ticks) or (self.stage is Stage.STARTED and self.used_s < RATE_KNOWN_S):
            return None
        rate = self.ticks / (self._ticked_s + self._dt)
        return rate if rate * self._dt < LEAST_RATE else None

    def warn_of_rate(self, note: Log) -> None:
        if "rate" not in self._warned and (rate := self.slow_rate_hz):
            self._warned.add("rate")
            message = (
                f"episode {self.name} runs at {rate:.1f} Hz in place of {1 / self._dt:g}, "
                "so its score is not comparable: the driver or this machine is too slow"
            )
            note("warning", message=message)

    def warn_of_cameras(self, doubts: tuple[str, ...], note: Log) -> None:
        for doubt in doubts:
            if doubt not in self._warned:
                self._warned.add(doubt)
                self.report.warnings.append(doubt)
                note("warning", message=doubt)

    def admit(self, now: float, chunk: Chunk, max_age_s: float) -> None:
        if chunk.observation != self._observation:
            raise RobotError("chunk refused: it is stale, as a newer observation has been sent", "stale")
        age = now - self._observed_at
        if age > max_age_s and not (self.outdated or self.hand_alone):  # those run no row anyway
            raise RobotError(
                f"chunk refused: it is stale, made from an observation {age:.1f} s old, and max_chunk_age_s "
                f"is {max_age_s:g}; call observe() for a new one, or reset()",
                "stale",
            )
        self.chunks += 1
        self.only_observing = False

    def load(self, chunk: Chunk, row_under_way: bool) -> None:
        """Replace the running chunk, without the rows whose ticks have begun since the observation."""
        past = min(len(self.report.executed) + row_under_way, len(chunk.rows) - 1)
        self.rows = deque(chunk.rows[past:])
        self.prefetch_rows = min(chunk.prefetch_rows, len(self.rows) - 1)
        self.approved = True

    def overrule(self, chunk: Chunk, row_under_way: bool) -> None:
        """Take a chunk that is never to run, to be answered once the hand has had as many ticks."""
        self.overruled = deque(chunk.rows[len(self.report.executed) + row_under_way :])
        self.prefetch_rows, self.approved = 0, True

    def take_over(self) -> None:
        self.overruled.extend(self.rows)
        self.rows.clear()
        self.prefetch_rows, self.outdated = 0, True

    def next_row(self) -> Any:
        self.stage = Stage.STARTED
        return self.rows.popleft()

    def skip_row(self) -> Any:
        """For a tick of the hand's. Returns what the policy had proposed for it."""
        self.stage, proposed = Stage.STARTED, self.proposed
        if self.overruled:
            self.overruled.popleft()
        return proposed

    def count(self, command: Command, outcome: TickResult) -> None:
        report = self.report
        self.ticks += 1
        self._reward = _sum(self._reward, outcome.reward)
        self._count_time(self.used_s)
        if command.waiting:
            report.waiting_ticks += 1
        else:
            report.executed.append(command.target)
            report.proposed.append(command.proposed)
            report.intervention.append(command.source is Source.OPERATOR)
            report.rewards.append(0.0 if report.rewards else report.reward)  # the episode may have just ended
            report.clamped += command.clamped
            self._count_gap()
            self._moved_s = self.used_s
        if not command.waiting or self.stage is Stage.OVER:
            self._give_reward()
        report.success = outcome.success
        report.terminated |= outcome.terminated
        report.truncated |= outcome.truncated

    def pass_time(self, elapsed_s: float, awaited: bool, clock_runs: bool) -> None:
        """`awaited`: the client is waiting for a reply."""
        if self.ticks_left and awaited:
            self.report.motion_s += elapsed_s
        if clock_runs:
            self.used_s += elapsed_s

    def end(self, reason: str, fault: str) -> None:
        self.report.terminated |= reason in ("success", "judged")
        if self.stage is Stage.STARTED:  # the arm may have stood since its last row
            self._count_gap()
        self.stage = Stage.OVER
        self.rows.clear()
        self.overruled.clear()
        self._give_reward()
        self._count_time(self.used_s - self._dt)  # ticks that were due at the end, and never came
        self.report.truncated |= not self.report.terminated
        self.report.end_reason, self.report.fault = reason, fault

    def take_report(self, now: float, taken_over: bool = False) -> Report:
        self._observation, self._observed_at = self._observation + 1, now
        if self.only_observing and self.stage is Stage.STARTED and any(self.report.intervention):
            return Report(self.number, self.name, self._observation)  # a hand's rows wait for a step
        self.outdated = taken_over
        report, self.report = self.report, Report(self.number, self.name, success=self.report.success)
        report.observation = self._observation
        if self.stage is Stage.OVER:
            self.stage = Stage.REPORTED
        if report.end_reason not in ("", "success", "judged", "time_limit"):
            report.success = report.terminated = False  # whatever a tick that was under way brought about
            report.truncated = True
        return report

    def _give_reward(self) -> None:
        if rewards := self.report.rewards:
            rewards[-1] = _sum(rewards[-1], self._reward)
        self.report.reward, self._reward = _sum(self.report.reward, self._reward), 0.0

    def _count_gap(self) -> None:
        if self._paced:
            self.report.longest_gap_s = max(self.report.longest_gap_s, self.used_s - self._moved_s)

    def _count_time(self, until_s: float) -> None:
        if self._paced and until_s > self._ticked_s:
            self.report.clock_s += until_s - self._ticked_s
            self._ticked_s = until_s


def _sum(so_far: float | None, reward: float | None) -> float | None:
    return None if so_far is None or reward is None else so_far + reward
