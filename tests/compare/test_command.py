import json
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from rollwright.cli import app
from rollwright.compare.comparison import compare_paths, corrected_confidence
from rollwright.compare.display import as_markdown, as_text
from rollwright.compare.wording import confidence
from tests.compare.folders import episodes, noisy, timers, write_folder


def folder(path, mean=100, n=50, env_ms=2.0):
    played = episodes(noisy(mean, n), seeded=False)
    own = timers({"step": 0.1, "step/env_step": env_ms, "step/policy_inference": 2.0})
    return str(write_folder(path, {"a": [{"played": played, "timers": own}]}))


@pytest.mark.parametrize(
    ("candidate", "flags", "code", "verdict", "slower"),
    [
        ({}, ["--strict"], 0, "same", []),
        ({"mean": 150}, [], 0, "better", []),
        ({"mean": 50}, [], 1, "worse", []),
        ({"mean": 90}, ["--margin", "0.2"], 0, "same", []),
        ({"n": 2}, [], 0, "inconclusive", []),
        ({"n": 2}, ["--strict"], 1, "inconclusive", []),
        ({"env_ms": 3.0}, [], 1, "same", ["step/env_step"]),
    ],
)
def test_the_exit_code_and_the_files_agree(tmp_path, candidate, flags, code, verdict, slower):
    sides = [folder(tmp_path / "a"), folder(tmp_path / "b", **candidate)]
    files = ["--json", str(tmp_path / "out.json"), "--markdown", str(tmp_path / "out.md")]
    result = CliRunner().invoke(app, ["compare", *sides, *flags, *files], catch_exceptions=False)
    stored = json.loads((tmp_path / "out.json").read_text())
    assert (result.exit_code, stored["verdict"], stored["slower"]) == (code, verdict, slower)
    assert f"verdict: {verdict}" in result.stdout
    assert (tmp_path / "out.md").read_text().startswith(f"## Rollwright: {verdict}")


@pytest.mark.parametrize(("wrong", "cause"), [(["nowhere"], "nowhere"), (["a", "--margin", "5"], "0.05")])
def test_a_wrong_call_exits_2_with_its_cause(tmp_path, wrong, cause):
    folder(tmp_path / "a")
    command = [sys.executable, "-m", "rollwright", "compare", "a", *wrong]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["<img src=x> *a* [b](c) | &amp;", "`@team` #1 | <b>", "a\x1b[2J\nb"])
def test_users_text_stays_text(tmp_path, name):
    before = write_folder(tmp_path / "a", {name: [episodes([1, 2])]})
    after = write_folder(tmp_path / "b", {name: [{"status": "failed", "error": name}]})
    comparison = compare_paths(before, after)
    assert "\x1b" not in as_text(comparison)
    tokens = MarkdownIt("commonmark").enable("table").parse(as_markdown(comparison))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any("@" in child.content for child in inline if child.type == "text")
    cells = [tokens[k + 1].content for k, token in enumerate(tokens) if token.type == "td_open"]
    assert cells[1] == "worse"


@pytest.mark.parametrize(("runs", "shown"), [(1, "98.5%"), (10, "99.85%"), (1000, "99.9985%")])
def test_no_interval_is_called_a_100_percent_one(runs, shown):
    assert confidence(corrected_confidence(runs)) == shown


def test_a_folders_name_starts_no_markdown_block(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(folder(Path("1. try")))
    tokens = MarkdownIt("commonmark").parse(as_markdown(compare_paths(path, path)))
    assert tokens[3].type == "paragraph_open"
    assert "1. try" in tokens[4].content
