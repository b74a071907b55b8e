"""The consoles from which the arm can be stopped."""

from __future__ import annotations

from rollwright.robot.safety.messages import Log


class Consoles:
    def __init__(self, note: Log) -> None:
        self._present: set[str] = set()
        self._note = note

    def __bool__(self) -> bool:
        return bool(self._present)

    def add(self, name: str) -> None:
        self._present.add(name)
        self._note("console", name=name, present=True)

    def lose(self, name: str, why: str) -> bool:
        """Whether it was the only one."""
        if name not in self._present:
            return False
        self._present.remove(name)
        self._note("console", name=name, present=False, why=why)
        return not self._present
