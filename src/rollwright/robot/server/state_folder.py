"""What outlives a server, in the user's state folder: the token and the stop latch.

That folder is `$XDG_STATE_HOME/rollwright`, by default `~/.local/state/rollwright`.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import is_locked, try_lock, write_whole, writing

TOKEN_VARIABLE = "ROLLWRIGHT_TOKEN"


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    return (Path(base) if os.path.isabs(base) else Path.home() / ".local" / "state") / "rollwright"


def token_path() -> Path:
    return state_folder() / "token"


def valid_token(token: str, source: str) -> str:
    token = token.strip()
    if not (0 < len(token) <= 512 and token.isascii() and token.isprintable()):
        raise UsageError(f"{source} must hold 1 to 512 printable ASCII characters")
    return token


def given_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    return valid_token(token, TOKEN_VARIABLE) if token else None


def stored_token() -> str | None:
    try:
        return valid_token(token_path().read_text(errors="replace"), str(token_path()))
    except OSError:
        return None


def make_token() -> str:
    """The stored token, made first if there is none. Only the user can read it."""
    path = token_path()
    draft = path.with_name(f".token.{os.getpid()}")
    with writing(path):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                file.write(secrets.token_urlsafe(32) + "\n")
            try:
                os.link(draft, path)  # unlike a rename, keeps the token of a server that got there first
            except FileExistsError:
                pass
            finally:
                draft.unlink()
        return valid_token(path.read_text(errors="replace"), str(path))


class Latch:
    """A stop, kept on disk under each name of the robot, so that no restart lifts it."""

    def __init__(self, names: Sequence[str]) -> None:
        folder = state_folder() / "robots"
        self._paths = [
            folder / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.stop" for name in names
        ]
        self._writing = threading.Lock()

    def read(self) -> str | None:
        """Who stopped the robot. A latch that can't be read counts as set."""
        for path in self._paths:
            try:
                return path.read_text(errors="replace").strip()[:200] or "someone"
            except FileNotFoundError:
                continue
            except OSError as error:
                return f"someone ({path}: {error.strerror})"
        return None

    def store(self, stopped_by: Callable[[], str | None]) -> None:
        """Write the present state, which is read only once it is this caller's turn."""
        with self._writing:
            who = stopped_by()
            for path in self._paths:
                if who is not None:
                    write_whole(path, who + "\n")
                    continue
                with writing(path):
                    path.unlink(missing_ok=True)

    def claim(self) -> None:
        """Be this robot's only server, until the process ends. Also proves that a stop can be stored."""
        for path in self._paths:
            with writing(path):
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not try_lock(os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600)):
                    raise UsageError("another `rollwright serve` has this robot open; end it first")

    def claimed(self) -> bool:
        """Whether a server has the robot open."""
        return any(is_locked(path.with_suffix(".lock")) for path in self._paths)
