"""The operator's terminal. One thread prints and one reads keys, so a stuck screen can't block a stop."""

from __future__ import annotations

import contextlib
import math
import os
import select
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.label_keys import LabelKeys
from rollwright.robot.operator.screen import (
    KEYS,
    LABEL_KEYS,
    TELEOP_KEYS,
    action_lines,
    note_line,
    prompt_lines,
    status_line,
)
from rollwright.robot.safety.messages import Note, Prompt
from rollwright.text import printable

_HELD_S = 0.15  # an Enter this soon after one that approved nothing is the same key, held down
_CONFIRM_S = 10.0  # a forgotten `t` must not wait for a `y` that is meant for something else
_MAX_LINES = 10_000  # waiting for a screen that takes none; the audit log still has them all
_STATUS_S = 0.25


class Console:
    """Without a terminal it only prints, to standard error."""

    def __init__(self) -> None:
        self.has_terminal = _in_foreground()
        self._lines: deque[str | Note] = deque(maxlen=_MAX_LINES)
        self._changed = threading.Event()
        self._keys = threading.Lock()
        self._output = 2
        self._saved: list | None = None
        self._shown: Prompt | None = None
        """The prompt whose question is on the screen: the only one that a key can answer."""
        self._asked = self._answered = 0  # prompts' numbers: another console may answer one
        self._status: str | None = None
        """What the screen's last line shows. None while there is to be no status line."""
        self._closing = False
        self._idle_enter = self._cut_asked = -math.inf
        self._printer: threading.Thread | None = None
        self._failure: str | None = None

    def say(self, line: str | Note) -> None:
        if isinstance(line, Note) and line.event == "prompt":
            self._asked = line.details["number"]
        elif isinstance(line, Note) and line.event in ("approve", "reject", "label", "void"):
            self._answered = self._asked
        self._lines.append(line)
        self._changed.set()

    def start(self, operator: Operator, hang_up: Callable[[], None]) -> None:
        self._operator, self._hang_up, self._limits = operator, hang_up, operator.snapshot().rules.limits
        self._labels = LabelKeys(operator, self.say)
        if self.has_terminal:
            self._output = _open_screen()
            self._saved, mode = termios.tcgetattr(0), termios.tcgetattr(0)
            mode[0] &= ~termios.IXON  # a missed `s` must not freeze the screen as Ctrl+S
            mode[3] &= ~(termios.ICANON | termios.ECHO)
            mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
            termios.tcsetattr(0, termios.TCSAFLUSH, mode)
            self.say(KEYS)
            self.say(LABEL_KEYS)
            if operator.snapshot().rules.teleop:
                self.say(TELEOP_KEYS)
            self._start_thread("key", self._read)
        self._printer = self._start_thread("print", self._print)

    def begin_status(self) -> None:
        """Call it once nothing else prints to the terminal."""
        if self.has_terminal:
            self._status = ""

    def trouble(self, quitting: bool) -> str | None:
        """Why `s` would no longer stop the arm, or the operator no longer be told. While the server is
        `quitting`, a shell may well take its terminal back."""
        if self._failure or quitting or self._saved is None:
            return self._failure
        with contextlib.suppress(OSError, termios.error):  # the key thread meets a terminal that is gone
            if termios.tcgetattr(0)[3] & termios.ICANON:
                return "terminal was reset, and holds keys back until Enter"
            if os.tcgetpgrp(0) != os.getpgrp():
                return "keys now go to another job"
        return None

    def close(self) -> None:
        self._closing = True
        self._changed.set()
        if self._printer is not None:
            self._printer.join(2)
            if self._failure and not self._printer.is_alive():  # what a dead one left says why we stopped
                self._changed.set()
                self._start_thread("print", self._print).join(2)
        if self._saved is not None:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._saved)

    def _start_thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or f"{name} thread died of {error!r:.200}"
                raise

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def _print(self) -> None:
        while True:
            self._changed.wait(_STATUS_S if self.has_terminal else None)
            self._changed.clear()
            closing = self._closing
            while self._lines:
                line = self._lines.popleft()
                text = note_line(line, self._limits is not None) if isinstance(line, Note) else line
                if text is not None:
                    self._write([text])
            if closing:
                self._show_status("")
                return
            if self._saved is not None and not self._labels.busy:
                self._show_prompt()
            if self._status is not None:
                self._show_status(self._labels.line() or status_line(self._operator.snapshot()))

    def _show_status(self, line: str) -> None:
        """Overwrites the last one. It is ASCII and fits the screen, since a line that wraps would stay."""
        if self._status is None or line == self._status:
            return
        with contextlib.suppress(OSError):  # the terminal is gone
            width = (os.get_terminal_size(self._output).columns or 80) - 1
            line = printable(line).encode("ascii", "backslashreplace").decode()[:width]
            if line != self._status:
                self._put(f"{line:<{min(len(self._status), width)}}\r".encode())
        self._status = line

    def _show_prompt(self) -> None:
        with self._keys:  # or a question that is just being answered could look new, or withdrawn
            robot, shown = self._operator.snapshot(), self._shown
        prompt = robot.prompt
        if prompt is shown:
            return
        if shown is not None:
            self._shown = None
            if self._answered < shown.number:
                self._write(["that question is withdrawn"])
        if prompt is not None:
            *facts, question = prompt_lines(prompt, robot)
            self._write(facts)
            self._write([question], asking=prompt)

    def _write(self, lines: Iterable[str], asking: Prompt | None = None) -> None:
        self._show_status("")
        text = "".join(printable(line) + "\n" for line in lines)
        self._put(text.encode(sys.stderr.encoding, "backslashreplace"), asking)

    def _put(self, data: bytes, asking: Prompt | None = None) -> None:
        """Waits for room on the screen without holding the keys."""
        with contextlib.suppress(OSError):  # the terminal or the pipe is gone; the audit log goes on
            while data:
                select.select([], [self._output], [])
                with contextlib.suppress(BlockingIOError):
                    data = self._ask(asking, data) if asking else data[os.write(self._output, data) :]

    def _ask(self, prompt: Prompt, question: bytes) -> bytes:
        """Returns the part of the question that the screen has not taken."""
        with self._keys:
            self._take_keys()  # typed before the question: they stop, but approve nothing
            self._cut_asked = -math.inf
            rest = question[os.write(self._output, question) :]
            if not rest:
                self._shown = prompt
            return rest

    def _read(self) -> None:
        while not self._closing:
            select.select([0], [], [])
            with self._keys:
                if not self._take_keys():
                    self._hang_up()  # nobody can approve or stop from here any more
                    return

    def _take_keys(self) -> bool:
        """Handle what has been typed. False at the end of input."""
        while select.select([0], [], [], 0)[0]:
            try:
                data = os.read(0, 1024)
            except OSError:
                return False
            if not data:
                return False
            if self._labels.typing:
                self._type(data)
            else:
                self._press_all(data)
        return True

    def _type(self, text: bytes) -> None:
        self._labels.type(text)
        self._idle_enter = time.monotonic()  # the Enter that ends it may be held down
        self._changed.set()

    def _press_all(self, data: bytes) -> None:
        typed = data.decode("latin-1").lower()
        if "s" in typed or " " in typed or typed.endswith("\x1b"):
            typed = "s"  # outranks whatever came with it
        elif "\x1b" in typed:
            typed = "?"  # Home sends ESC [ H, and F3 ESC O R: no key of ours
        elif "t" in typed:
            typed = typed[: typed.index("t") + 1]  # the rest came before the warning did
        for count, key in enumerate(typed, 1):
            self._press(key)
            if self._labels.typing:
                self._type(data[count:])
                return

    def _press(self, key: str) -> None:
        operator, prompt, now = self._operator, self._shown, time.monotonic()
        cutting, self._cut_asked = now - self._cut_asked < _CONFIRM_S, -math.inf
        labelling = prompt is not None and prompt.kind == "label"
        if key == "s":
            operator.stop()
        elif cutting and key == "y":
            operator.cut_torque()
        elif cutting:
            self.say("torque is unchanged")
        elif self._labels.press(key, asked=labelling):
            if self._labels.busy:  # the question comes again afterwards
                self._shown = None
            self._changed.set()
        elif key == "t" and self._limits is not None:
            self._cut_asked = now
            self.say(
                "Cut torque? The arm will FALL unless someone holds it. y confirms, any other key cancels"
            )
        elif key == "r":
            operator.release()
        elif key == "o":
            operator.take_over()
        elif key == "p":
            operator.hand_back()
        elif key == "g":
            operator.resume()
            if operator.snapshot().halt:
                self.say("not resuming: release the halt first (r)")
        elif key == "h":
            operator.park()
            if operator.snapshot().halt:
                self.say("not parking: release the halt first (r)")
        elif key in "\r\n" and (prompt is None or labelling or now - self._idle_enter < _HELD_S):
            self._idle_enter = now
        elif prompt is not None and key in ("n" if labelling else "\r\nxn"):
            self._shown = None
            operator.decide(prompt.number, yes=key not in "nx")
        elif key == "a" and prompt is not None and prompt.chunk:
            for line in [*action_lines(prompt.chunk.rows, self._limits), "Enter approves, x rejects"]:
                self.say(line)


def _open_screen() -> int:
    """Prompts belong where the keys are, wherever the log goes. A write to this never waits."""
    flags = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK
    with contextlib.suppress(OSError):
        return os.open(os.ttyname(0), flags)
    with contextlib.suppress(OSError):  # after `su`, the terminal's own file is another user's
        return os.open("/dev/tty", flags)
    return 0


def _in_foreground() -> bool:
    """Whether standard input is a terminal whose keys come to us: a background job's go to its shell."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return os.isatty(0)  # a terminal that controls no job
