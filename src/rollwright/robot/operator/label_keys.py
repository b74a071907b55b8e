"""The terminal's keys that label, and the line on which a note is typed. None is `t` or `y`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.screen import label_text, verdict_keys
from rollwright.robot.safety.labels import MAX_NOTE
from rollwright.robot.safety.messages import Label, Mark

TERMINAL = "the terminal"
_SEQUENCE = re.compile(rb"\x1b(\[[0-9;]*[@-~]|O[@-~])")  # such as an arrow key's, and so no Esc


class _Entry(NamedTuple):
    episode: int
    kind: Literal["note", "reason"]
    typed: bytearray


class LabelKeys:
    """One thread at a time presses keys. Another may read `busy` and `line`."""

    def __init__(self, operator: Operator, say: Callable[[str], None]) -> None:
        self._operator, self._say = operator, say
        self._correcting: Label | None = None
        self._entry: _Entry | None = None

    @property
    def typing(self) -> bool:
        return self._entry is not None

    @property
    def busy(self) -> bool:
        return self.typing or self._correcting is not None

    def line(self) -> str | None:
        """What is being typed, for the screen's last line."""
        if (entry := self._entry) is None:
            return None
        stops = "Esc stops" if self._operator.snapshot().at_rest else "s, space and Esc STOP"
        return f"[ {stops} ] {entry.kind}: {bytes(entry.typed).decode(errors='ignore')[-40:]}_"

    def press(self, key: str, asked: bool) -> bool:
        """Whether the key was one of ours. `asked`: the question about the last episode is on the screen."""
        if not (self.busy or key in "kfvcm" or (asked and key in "y0123456789")):
            return False
        robot, correcting = self._operator.snapshot(), self._correcting
        rubric, last, running = robot.rules.rubric, robot.last_label, robot.running_label
        if correcting:
            if not self._give_verdict(correcting, key, staged=bool(rubric)):
                self._say("the label is unchanged")
            self._correcting = None
            self._operator.write(TERMINAL, self.typing)
        elif key == "m" and (label := running or last):
            self._open(label, "note")
        elif key == "c" and last:
            self._correcting = last
            self._operator.write(TERMINAL, True)
            self._say(f"Correct episode {last.name} ({label_text(last, rubric)})? {verdict_keys(rubric)}")
        elif key in "cm":
            self._say("no episode has been played yet")
        elif (label := last if asked else running) is None:
            self._say("no episode is running; c corrects the last")
        elif not self._give_verdict(label, key, staged=asked and bool(rubric)):
            self._say(verdict_keys(rubric))
        return True

    def type(self, typed: bytes) -> None:
        """What follows an Enter is dropped, or a pasted text's second line would be taken for keys."""
        assert self._entry
        episode, kind, text = self._entry
        typed = _SEQUENCE.sub(b"", typed)
        if b"\x1b" in typed or (re.search(rb"[sS ]", typed) and not self._operator.snapshot().at_rest):
            self._operator.stop()  # the line stays open, so that the rest of a word is no key
        for byte in typed:
            if byte in b"\r\n":
                said = text.decode(errors="replace")
                self._operator.label(episode, Mark(note=said) if kind == "note" else Mark(reason=said))
                self._entry = None
                self._operator.write(TERMINAL, False)
                return
            if byte in b"\x7f\b":
                text[:] = text.decode(errors="replace")[:-1].encode()
            elif byte >= 0x20 and len(text) < 4 * MAX_NOTE:
                text.append(byte)

    def _give_verdict(self, label: Label, key: str, staged: bool) -> bool:
        """Where the stage is asked for, a failure alone is no answer."""
        if key == "v":
            self._open(label, "reason")
            self._operator.label(label.episode, Mark(void=True))
        elif key == "k" or (key == "f" and not staged):
            self._operator.label(label.episode, Mark(success=key == "k"))
        elif staged and key in "0123456789":
            self._operator.label(label.episode, Mark(stages=int(key)))
        else:
            return False
        return True

    def _open(self, label: Label, kind: Literal["note", "reason"]) -> None:
        self._operator.write(TERMINAL, True)
        self._entry = _Entry(label.episode, kind, bytearray())
        what = f"Note on episode {label.name}:" if kind == "note" else f"Why is episode {label.name} void?"
        self._say(f"{what} Enter ends the text. Until the arm rests, s and space STOP it; Esc always does.")
