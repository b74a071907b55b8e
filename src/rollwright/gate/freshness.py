"""How old logs may be."""

from __future__ import annotations

import contextlib
import re
from datetime import UTC, datetime, timedelta

from rollwright.errors import UsageError
from rollwright.events.clock import SLACK_S, is_plausible
from rollwright.events.reader import Log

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


def clock_jumped(log: Log) -> bool:
    """Whether the clock was set while the log was written: back, or from a date that can't be."""
    if log.started and log.ended and is_plausible(log.started) != is_plausible(log.ended):
        return True
    times = (series.wall_times[series.wall_times > 0] for series in log.scalars.values())
    return any((each[1:] < each[:-1] - SLACK_S).any() for each in times)


def last_written(log: Log) -> float | None:
    """After a jump the greatest time means nothing, and that of the last points counts."""
    if log.scalars and clock_jumped(log):
        return (
            min(max(float(series.wall_times[-1]) for series in log.scalars.values()), log.last_scalar or 0)
            or None
        )
    return log.last_scalar


def staleness(written: float | None, earliest: float | None, what: str = "the logs") -> list[str]:
    if earliest is None:
        return []
    if written is None:
        return [f"{what} hold no times, so their age is unknown"]
    if not is_plausible(written):
        return [f"{what} end at {_shown(written)}: a clock is wrong, so their age is unknown"]
    if written >= earliest:
        return []
    return [f"{what} are too old: they end at {_shown(written)}, before {_shown(earliest)}"]


def _shown(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
