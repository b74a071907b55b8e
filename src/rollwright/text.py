"""Text that is shown: users' own, made safe, and counts of things."""

from __future__ import annotations


def printable(text: str, keep: str = "") -> str:
    """Spell out control and invisible characters (ESC becomes `\\x1b`), except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
