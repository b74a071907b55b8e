"""In CI no test is skipped unnoticed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SKIPS = """
import pytest

@pytest.mark.skipif(True, reason="LOG_CORPUS is not set")
@pytest.mark.parametrize("case", [])
def test_corpus(case): ...

@pytest.fixture
def browser():
    pytest.skip("chromium is not on PATH")

def test_browser(browser): ...

def test_namespace():
    pytest.skip("no namespace can be made here")

@pytest.mark.xfail
def test_known_fault():
    assert False
"""


@pytest.mark.parametrize(
    ("ci", "may_skip", "code", "summary"),
    [
        ("", "", 0, "4 skipped, 1 xfailed in"),
        ("true", "", 1, "1 failed, 1 xfailed, 3 errors in"),
        ("true", "LOG_CORPUS namespace", 1, "2 skipped, 1 xfailed, 2 errors in"),
        ("true", "LOG_CORPUS namespace chromium absent_model", 0, "4 skipped, 1 xfailed in"),
    ],
)
def test_a_skip_fails_in_ci_unless_what_it_lacks_cannot_be_had(tmp_path, ci, may_skip, code, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(SKIPS)
    (tmp_path / "test_whole_module.py").write_text("import pytest\npytest.importorskip('absent_model')")
    variables = {"CI": ci, "ROLLWRIGHT_MAY_SKIP": may_skip, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--color=no", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1].startswith(summary)
    assert ("chromium is not on PATH\nIn CI a skip is a failure" in done.stdout) == bool(code)
