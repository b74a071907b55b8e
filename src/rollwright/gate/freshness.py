"""How old logs may be."""

from __future__ import annotations

import contextlib
import re
from datetime import UTC, datetime, timedelta

from rollwright.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_time(text: str) -> datetime:
    """ISO 8601, in local time unless it names a zone; or Unix seconds."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text.strip()):
            return datetime.fromtimestamp(float(text), UTC)
        return datetime.fromisoformat(text.strip()).astimezone()
    raise UsageError(f"--since expects a time such as 2026-03-01T14:00Z, or Unix seconds, got {text!r}")


def parse_age(text: str) -> timedelta:
    number = r"([0-9]{1,8}(?:\.[0-9]+)?) *"
    if not re.fullmatch(f"(?:{number}[smhd] *){{1,4}}|{number}", text.strip()):
        raise UsageError(f"--max-age expects a span such as 90s, 30m, 2h or 7d, got {text!r}")
    parts = re.findall(f"{number}([smhd]?)", text)
    return timedelta(seconds=sum(float(count) * _SECONDS[unit or "s"] for count, unit in parts))


def earliest_time(since: datetime | None, max_age: timedelta | None) -> float | None:
    """The Unix time before which logs are stale."""
    limits = [since.timestamp()] if since else []
    if max_age is not None:
        limits.append(datetime.now(UTC).timestamp() - max_age.total_seconds())
    return max(limits, default=None)


def staleness(written: float | None, earliest: float | None, what: str = "the logs") -> list[str]:
    if earliest is None or (written is not None and written >= earliest):
        return []
    if written is None:
        return [f"{what} hold no times, so their age is unknown"]
    return [f"{what} are too old: they end at {_shown(written)}, before {_shown(earliest)}"]


def _shown(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
