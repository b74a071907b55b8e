import os
import subprocess
import sys
from datetime import datetime
from html import escape
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from rollwright.gate import gate_logs
from tests.events.logs import write_log
from tests.gate.calls import rsl_rl

MARKUP = "[red]<b>`x`|*y* \\| :smile: &amp; @all [a](b)"
CONFIG = "fast: {'.*': {max_iterations: 10, lower_thresholds: {reward: 3}, upper_thresholds: {duration: 60}}}"


def test_kpi_json_has_isaac_labs_form(gate, tmp_path):
    rsl_rl(tmp_path / "logs/rsl_rl/good/1")
    rsl_rl(tmp_path / "logs/rsl_rl/weak/1", [1] * 10)
    write_log(tmp_path / "logs/skrl/dead/1", {})
    kpi = gate("logs", "--tag", "abc123", "--junit", "out/junit.xml", config=CONFIG).kpi
    assert kpi["rsl_rl:good"] == {
        **{"success": True, "msg": "", "max_iterations": 10, "episode_length": 100},
        **{"reward": 10, "reward_threshold": 3, "reward_normalized": 3.3333},
        **{"duration": 10, "duration_threshold": 60},
    }
    assert datetime.fromisoformat(kpi["overall"].pop("timestamp")).tzinfo
    assert kpi["overall"] == {
        "totals": {"rsl_rl": 2, "skrl": 1},
        "successes": {"rsl_rl": 1, "skrl": 0},
        "failures_did_not_finish": {"rsl_rl": 0, "skrl": 1},
        "failures_did_not_pass_thresholds": {"rsl_rl": 1, "skrl": 0},
        "tag": "abc123",
    }
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert suite.find("*[@name='rsl_rl:weak']/failure").get("message") == "reward below threshold: 1 < 3"
    assert suite.find("*[@name='rsl_rl:good']/failure") is None


def test_the_table_shows_value_bound_margin_and_curve(gate, tmp_path):
    rsl_rl(tmp_path / "run", range(8))
    rows = [line.split() for line in gate("run", "--min", "reward=3").out.splitlines()]
    assert rows[0][:2] == ["PASS", "rsl_rl:run"]
    assert rows[2][:6] == ["reward", "3.5", ">=", "3", "+0.5", "▁▂▃▄▅▆▇█"]


def test_python_gives_the_commands_verdict(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    for bound in (10, 11):
        call, verdict = gate("run", "--min", f"reward={bound}"), gate_logs("run", lower={"reward": bound})
        assert bool(verdict) == verdict.passed == (call.code == 0) == (bound == 10)
        assert "; ".join(verdict.jobs[0].reasons) == call.job["msg"]


def test_tags_and_names_stay_text_in_every_output(gate, tmp_path):
    name = f"{MARKUP}\x1b[2J\n::error::\x07"
    shown = MARKUP + r"\x1b[2J\n::error::\x07"
    write_log(tmp_path / name, {name: [1]})
    call = gate(name, "--min", f"{name}=2", "--junit", "junit.xml", "--markdown", "summary.md")
    assert call.kpi[f"unknown:{name}"][name] == 1
    assert call.out.count(shown) == 4 and "\x1b" not in call.out
    case = ElementTree.parse("junit.xml").find(".//testcase")
    assert case.get("name") == f"unknown:{shown}" and shown in case.find("failure").text
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "summary.md").read_text())
    assert f"<td><code>{escape(shown)}</code></td>" in page and page.count("<td>") == 8
    assert "<b>" not in page and "<a " not in page


def test_a_tag_called_success_does_not_overwrite_the_verdict(gate, tmp_path):
    write_log(tmp_path / "run", {"success": [1]})
    job = gate("run", "--min", "success=2").job
    assert job["success"] is False and job["metric:success"] == 1


def test_a_file_that_cannot_be_written_fails_and_still_shows_the_table(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    (tmp_path / "taken").touch()
    call = gate("run", "--min", "reward=1", "--out", "taken/kpi.json")
    assert call.code == 1 and "cannot write" in call.err and "PASS" in call.out


def test_an_ascii_console_gets_an_ascii_table(tmp_path):
    rsl_rl(tmp_path / "läuft", range(8))
    command = [sys.executable, "-m", "rollwright", "gate", "läuft", "--min", "reward=1"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert rb"rsl_rl:l\xe4uft" in done.stdout and b"_.-=+*#@" in done.stdout
