"""Programs and files written against any release keep working."""

import os
import re
import sys
from pathlib import Path

import pexpect
import pytest

from tests.release import manual, surface

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def facts():
    return surface.facts()


def test_nothing_that_was_promised_is_removed_or_changed(facts):
    broken = sorted(set(surface.promised()) - set(facts))
    assert not broken, (
        "Users rely on these, and they no longer hold:\n  " + "\n  ".join(broken) + "\n"
        "Put them back. Delete a line of promised.txt only if all that it allowed still works, "
        "as when a limit is widened or an argument becomes optional."
    )


def test_every_addition_is_recorded(facts):
    new = sorted(set(facts) - set(surface.promised()))
    assert not new, (
        "These are new, and a release would promise them for ever:\n  " + "\n  ".join(new) + "\n"
        "If you mean to keep them, run `python -m tests.release.surface` and commit promised.txt."
    )


def test_the_manual_names_every_export():
    code = manual.words_in_code(manual.text())
    unused = [f"{package}.{name}" for package, name, _ in surface.exports() if name not in code]
    assert unused == [], "Show these in the manual, or take them out of `__all__` before they are released."


def test_the_manual_and_the_examples_name_only_what_is_exported():
    public = {f"{package}.{name}" for package, name, _ in surface.exports()}
    public |= {name.rpartition(".")[0] for name in public}
    public |= {"rollwright.__version__", "rollwright.stats_writers"}  # the second is an entry-point group
    public |= {"rollwright.robot.v1", "rollwright.robot.v1.Robot"}  # protobuf's names
    files = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
    files += [file for suffix in ("md", "py", "yaml") for file in ROOT.glob(f"examples/**/*.{suffix}")]
    private = []
    for file in files:
        text = file.read_text()
        named = [name.replace(":", ".") for name in re.findall(r"(?<![/\w])rollwright(?:[.:]\w+)+", text)]
        for module, names in re.findall(r"from (rollwright[\w.]*) import ([\w, ]+)", text):
            named += [f"{module}.{name.strip()}" for name in names.split(",")]
        private += [f"{file.name}: {name}" for name in named if name not in public]
    assert private == []


def test_bash_completes_commands_flags_and_files(tmp_path):
    (tmp_path / "overnight.yaml").touch()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "HOME": str(tmp_path), "PATH": path, "PS1": "ready> ", "TERM": "dumb"}
    shell = pexpect.spawn("bash --norc", cwd=tmp_path, env=environment, encoding="utf-8", timeout=120)
    with shell:
        shell.sendline("rollwright --install-completion && source ~/.bashrc; echo status=$?")
        shell.expect_exact("status=0")
        shell.send("rollwright ru\t--res\tover\t")
        shell.expect_exact("rollwright run --resume overnight.yaml")
