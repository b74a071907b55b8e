"""The error that a robot's client sees."""

from __future__ import annotations

from rollwright.errors import RollwrightError


class RobotError(RollwrightError):
    """The robot refused a call, or could not be reached. docs/reference/protocol.md lists each `code`."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code
