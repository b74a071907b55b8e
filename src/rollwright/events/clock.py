"""Whether a time in a log can be true."""

from __future__ import annotations

import time

SLACK_S = 300  # by which two machines' clocks may differ
_YEAR_2010 = 1.26e9  # a machine that has lost its clock starts in 1970 or 2000


def is_plausible(moment: float) -> bool:
    return _YEAR_2010 < moment <= time.time() + SLACK_S
