"""Which tick follows which, and what each earned. Observations are kept elsewhere, under the same numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rollwright.learn.sac.segments import CORRECTED, Ending, Segment

UNPROVEN_WEIGHT = 0.2  # of a hand's tick until its episode succeeds: it may have come too late
REACTION_TICKS = 15  # the most for which a hand holds still as it takes over. Imitating that teaches a stall.
DOUBTED_TICKS = 15  # the policy's before a take-over, which are never imitated
_LEAST_SPAN = 1e-30  # of the returns: float32 can't divide a smaller one into the critics' values

_ROW = np.dtype(
    [
        ("reward", "f4"),
        ("floor", "f4"),  # the discounted return that followed, in a success; else minus infinity
        ("next", "i8"),  # its own number where no row follows, or none yet
        ("previous", "i8"),  # its own number at an episode's start
        ("acted", "?"),  # false for a final observation
        ("terminal", "?"),  # a final observation that is worth nothing
        ("asked", "?"),  # a chunk began with it
        ("hand", "?"),
        ("idle", "i1"),  # for how many ticks a hand has held still since it took over; 0 once it has moved
        ("imitated", "f4"),  # its weight as an example
    ]
)


class Growing:
    """An array to append to."""

    def __init__(self, dtype: np.dtype | type, *shape: int) -> None:
        self._room = np.zeros((256, *shape), dtype)
        self.rows = self._room[:0]

    def add(self, rows: np.ndarray) -> None:
        count = len(self.rows) + len(rows)
        if count > len(self._room):
            self._room = np.concatenate([self.rows, np.zeros((count, *rows.shape[1:]), self._room.dtype)])
        self._room[len(self.rows) : count] = rows
        self.rows = self._room[:count]

    def remove(self, values: list[int]) -> None:
        kept, self.rows = self.rows[~np.isin(self.rows, values)], self._room[:0]
        self.add(kept)


@dataclass(frozen=True)
class Outcome:
    """What followed some rows within a few ticks. The value of each is `reward + discount * value(next)`."""

    reward: np.ndarray
    discount: np.ndarray
    next: np.ndarray
    floor: np.ndarray
    """The least that each is worth, since a success came of it."""
    known: np.ndarray
    """False where a reward is missing, or a whole action has not followed yet."""


class Replay:
    """A row for each tick, and one for each final observation.

    The second buffer is a list of row numbers: the demonstrations, and every tick of a hand.
    """

    def __init__(self, action_width: int, base_width: int, chunk: int, gamma: float) -> None:
        self._chunk, self._gamma = chunk, gamma
        self._table = Growing(_ROW)
        self._actions, self._base = Growing(np.float32, action_width), Growing(np.float32, base_width)
        self.online, self.taught, self.successful = (Growing(np.int64) for _ in range(3))
        """Row numbers: the first buffer, the second, and the policy's ticks in successes."""
        self.ticks = 0
        """The run's own."""
        self.has_endings = False
        """Whether the task has ended any episode."""
        self.least_return = self.greatest_return = 0.0
        """Of the discounted sums of any run of rewards. Like a value, a sum goes on past a time limit."""
        self._open: dict[int, list[int]] = {}  # by slot: its episode's rows
        self._sums: dict[int, tuple[float, float]] = {}  # by slot: the least and greatest that end here
        self._labelled: dict[str, list[int]] = {}  # the rows of each episode that has a key

    def __len__(self) -> int:
        return len(self._table.rows)

    @property
    def is_rewarded(self) -> bool:
        return self.greatest_return - self.least_return > _LEAST_SPAN

    def add(self, segment: Segment, demonstration: bool, still: np.ndarray | bool = False) -> np.ndarray:
        """Returns the numbers of its observations. `still` marks the ticks whose action asks for no move."""
        count, ended = len(segment), segment.ending != Ending.OPEN
        numbers = len(self) + np.arange(count + ended)
        earlier = [] if segment.starts else self._open.get(segment.slot, [])
        taught = segment.human
        rows = np.zeros(len(numbers), _ROW)
        rows["reward"][:count], rows["floor"], rows["acted"][:count] = segment.rewards, -np.inf, True
        rows["next"] = np.minimum(numbers + 1, numbers[-1])
        rows["previous"] = [earlier[-1] if earlier else numbers[0], *numbers[:-1]]
        rows["terminal"][-1] = segment.ending == Ending.TERMINATED
        self.has_endings |= segment.ending == Ending.TERMINATED
        rows["hand"][:count], rows["asked"][:count] = taught, segment.asked
        rows["imitated"][:count] = taught * (1.0 if demonstration else UNPROVEN_WEIGHT)
        self._table.add(rows)
        padded = np.minimum(np.arange(len(numbers)), count - 1)
        self._actions.add(segment.actions[padded])
        self._base.add(segment.base[padded])
        if earlier:
            self._table.rows["next"][earlier[-1]] = numbers[0]
        self._note_reactions(numbers[:count][taught & still])
        self.taught.add(numbers[:count][taught])
        self.online.add(numbers[:count][~taught] if demonstration else numbers[:count])
        self.ticks += 0 if demonstration or segment.slot == CORRECTED else count
        self._note_returns(segment)
        earlier += numbers[:count].tolist()
        self._open[segment.slot] = [] if ended else earlier
        if segment.slot == CORRECTED:
            self._strike(self._labelled[segment.key])
        if segment.key:
            self._labelled[segment.key] = earlier
        if segment.ending == Ending.VOID:
            self._strike(earlier)
        elif segment.success:
            self._note_success(np.array(earlier), segment.ending)
        return numbers

    def chunks(self, rows: np.ndarray) -> np.ndarray:
        """(B, H): the rows of the chunk that began at each. The last is repeated where no more follow."""
        chunk, following = [rows], self._table.rows["next"]
        for _ in range(self._chunk - 1):
            chunk.append(following[chunk[-1]])
        return np.stack(chunk, 1)

    def back(self, rows: np.ndarray, ticks: int) -> np.ndarray:
        """The rows so many ticks before these, or their episode's first."""
        previous = self._table.rows["previous"]
        for _ in range(ticks):
            rows = previous[rows]
        return rows

    def actions(self, rows: np.ndarray | int) -> np.ndarray:
        return self._actions.rows[rows]

    def base(self, chunks: np.ndarray) -> np.ndarray:
        """(B, H, width): the frozen policy's rows, as far as it had given them at each chunk's first tick.

        The last is then repeated. It gave the rest in a later state, so they would give away the answer.
        """
        later = np.logical_or.accumulate(self._table.rows["asked"][chunks] & (chunks != chunks[:, :1]), 1)
        return self._base.rows[np.maximum.accumulate(chunks * ~later, 1)]

    def askings(self, rows: np.ndarray) -> np.ndarray:
        """For each, the row before which the policy was last asked."""
        for _ in range(self._chunk - 1):
            rows = np.where(self._table.rows["asked"][rows], rows, self._table.rows["previous"][rows])
        return rows

    def without_hand(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self._table.rows["hand"][rows]]

    def imitated(self, chunks: np.ndarray, all_own: bool = False) -> np.ndarray:
        """(B, H): each row's weight as an example. It is 0 from the first that is not to be imitated.

        With `all_own`, each of the policy's ticks counts as if it had led to a success.
        """
        table, fresh = self._table.rows, np.diff(chunks, prepend=-1) != 0
        weights = table["imitated"][chunks]
        if all_own:
            weights = np.where(table["hand"][chunks], weights, table["acted"][chunks])
        return np.minimum.accumulate(weights * fresh, 1)

    def outcome(self, rows: np.ndarray, ticks: int) -> Outcome:
        """Within `ticks`, and at least a chunk. It stops short at a missing reward, and at the newest row."""
        table, at = self._table.rows, rows
        total, discount = np.zeros(len(rows), np.float32), np.ones(len(rows), np.float32)
        known = np.ones(len(rows), bool)
        for tick in range(max(ticks, self._chunk)):
            reward, following = table["reward"][at], table["next"][at]
            goes_on = (following != at) & ~np.isnan(reward)
            if tick < self._chunk:
                known &= goes_on | ~table["acted"][at]
            total += np.where(goes_on, discount * reward, 0)
            discount[goes_on] *= self._gamma
            at = np.where(goes_on, following, at)
        return Outcome(total, discount * ~table["terminal"][at], at, table["floor"][rows], known)

    def _strike(self, rows: list[int]) -> None:
        """None of these is drawn again."""
        for pool in (self.online, self.taught, self.successful):
            pool.remove(rows)

    def _note_returns(self, segment: Segment) -> None:
        """A sum may begin at any tick, or the costs before a prize would hide it."""
        low, high = self._sums.get(segment.slot, (0.0, 0.0))
        for reward in np.nan_to_num(segment.rewards).tolist():
            low, high = self._gamma * min(low, 0) + reward, self._gamma * max(high, 0) + reward
            self.least_return = min(self.least_return, low)
            self.greatest_return = max(self.greatest_return, high)
        self._sums[segment.slot] = (0.0, 0.0) if segment.ending == Ending.TERMINATED else (low, high)

    def _note_reactions(self, holds: np.ndarray) -> None:
        previous, hand, idle, imitated = (
            self._table.rows[name] for name in ("previous", "hand", "idle", "imitated")
        )
        for row, before in zip(holds.tolist(), previous[holds].tolist(), strict=True):
            if before == row or not hand[before]:
                idle[row] = 1
            elif 0 < idle[before] < REACTION_TICKS and (self.actions(row) == self.actions(before)).all():
                idle[row], imitated[[before, row]] = idle[before] + 1, 0

    def _note_success(self, rows: np.ndarray, ending: Ending) -> None:
        table = self._table.rows
        doubted = np.convolve(table["hand"][rows], np.ones(DOUBTED_TICKS + 1))[DOUBTED_TICKS:] > 0
        self.successful.add(rows[~doubted])
        table["imitated"][rows] = (table["imitated"][rows] > 0) | ~doubted
        if ending == Ending.TERMINATED:
            total = 0.0
            for row in rows[::-1].tolist():
                total = float(table["reward"][row]) + self._gamma * total
                table["floor"][row] = -np.inf if np.isnan(total) else total
