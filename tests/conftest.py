import os
import signal

import pytest
from hypothesis import settings

# Two workers on two cores: more BLAS threads than that only spin.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Under nohup or a script's `&` these are ignored, and the processes that tests signal would inherit that.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def refuse_skip(report):
    """In CI a skip fails, unless its reason holds a word of ROLLWRIGHT_MAY_SKIP: what can't be had there."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(word in reason for word in os.environ.get("ROLLWRIGHT_MAY_SKIP", "").split()):
            report.outcome = "failed"
            report.longrepr = (
                f"{reason}\nIn CI a skip is a failure. Provide what the test needs or, "
                "if it can't be had here, add a word of this reason to ROLLWRIGHT_MAY_SKIP."
            )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))
