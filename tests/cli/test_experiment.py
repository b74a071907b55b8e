"""`init`, `check`, `run` and `collect`, as a user calls them."""

import json
import shutil
import signal
import subprocess
import sys

import pexpect
import pytest

from tests.experiment.workspace import TRAINING, Workspace, trouble, wait_until

slow = pytest.mark.slow


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)


def test_the_starter_runs_and_leaves_the_whole_output_folder(here):
    git = ["git", "-C", here.path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "start"]):
        subprocess.run([*git, *arguments], check=True)
    assert here.call("init").returncode == 0
    done = here.call("run", "experiment.yaml", "--out", here.out, "--trace", "shared.evaluate.episodes=7")
    assert done.returncode == 0, done.stderr
    assert "policy_inference" in done.stdout and "passed: 2 of 2" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert {path.name for path in here.out.iterdir()} == {
        *("experiment.yaml", "plan.json", "kpi.json", "timings.json", "junit.xml", "report.html", "runs")
    }
    result = here.result("random", 2)
    assert (result["status"], result["error"], result["episodes"]) == ("completed", None, 7)
    assert result["metrics"]["reward"] == pytest.approx(
        sum(e["reward"] for e in here.episodes("random", 2)) / 7
    )
    assert result["git"]["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert "numpy" in result["versions"] and "torch" not in result["versions"]
    assert result["hardware"]["cores"] >= 1
    trace = json.loads((here.folder("random", 2) / "trace.json").read_text())
    assert "sim_step" in {event["name"] for event in trace["traceEvents"]}


def test_a_mistake_found_while_building_is_located_and_leaves_no_folder(here):
    (here.path / "night.yaml").write_text(
        "shared: {evaluate: {episodes: 1}, policy: {type: random}, env: {id: CartPole-v1}}\nruns:\n"
        "  a: {env: {id: CartPool-v1}}\n"
        "  b: {env: {target: 'troubled:Wakl'}}\n"
        "  c: {policy: {type: callable, target: 'nowhere:act'}}\n"
    )
    for done in (here.run(), here.call("check", "night.yaml")):
        assert done.returncode == 2 and "Traceback" not in done.stderr
        for place in (":3: runs.a.env", ":4: runs.b.env", ":5: runs.c.policy"):
            assert f"night.yaml{place}" in done.stderr
    assert not here.out.exists()


@slow
def test_check_shows_a_sweeps_expansion_and_outlasts_a_crash_and_a_hang(here):
    here.write(
        crashes=trouble("daemon", "segfault"),
        hangs=trouble("hang", timeout_s=1),
        a={"seeds": [1, 2], "sweep": {"env.num_envs": [1, 3]}},
    )
    done = here.call("check", "night.yaml")
    assert done.returncode == 1 and done.stdout.count("policy fits") == 2
    assert "SIGSEGV" in done.stderr and "hung for 1 s" in done.stderr
    assert here.processes() == []
    assert "a-num_envs=1: seeds 1, 2" in done.stdout and "a-num_envs=3: seeds 1, 2" in done.stdout


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_check_that_is_stopped(here, number):
    command = here.write(a=trouble("daemon", "hang")).start("check", "night.yaml")
    here.wait_for("hung")
    command.send_signal(number)
    try:
        assert command.wait() in (130, -signal.SIGKILL)
        wait_until(lambda: not here.processes(), 30)
    finally:
        for process in here.processes():
            process.kill()
        command.communicate()


@slow
def test_a_missed_bound_exits_1_and_gives_the_value_and_the_bound(here):
    done = here.write(a={"gate": {"lower_thresholds": {"reward": 501}}}).run()
    assert done.returncode == 1
    assert "501" in done.stdout and f"{here.result('a')['metrics']['reward']:g}" in done.stdout


@slow
def test_runs_added_with_only_collect_into_what_one_command_gives_and_a_missing_one_fails(here):
    here.write(a={"seeds": [1, 2]}, b={})
    commands = [here.start("run", "night.yaml", "--only", only) for only in ("a:1", "b")]
    for command in commands:
        command.communicate()
        assert command.returncode == 0
    assert here.run("--only", "b").returncode == 2
    collected = here.call("collect", here.out)
    assert collected.returncode == 1 and "not finished" in collected.stdout
    assert here.run("--only", "a:2").returncode == 0
    for name in ("kpi.json", "timings.json", "plan.json"):
        (here.out / name).unlink()
    assert here.call("collect", here.out).returncode == 0
    collected = here.contents()
    shutil.rmtree(here.out)
    assert here.run("--jobs", 2).returncode == 0
    assert collected == here.contents()


@slow
def test_two_commands_cannot_write_one_runs_folder(here):
    first = here.write(a=trouble("wait", at=2), b={}).start("run", "night.yaml", "--only", "a")
    here.wait_for("waiting")
    for flags in (["--only", "a", "--resume"], ["--resume"]):
        second = here.run(*flags)
        assert second.returncode == 2 and "another command is writing" in second.stderr
    assert here.run("--only", "b").returncode == 0
    (here.marks / "go").touch()
    first.communicate()
    assert first.returncode == 0


@slow
def test_a_run_waits_for_the_checkpoint_it_uses_and_fails_with_its_source(here):
    training = {"policy": {"type": "mlp"}, "train": TRAINING}
    here.write(
        replay={"policy": {"type": "checkpoint", "run": "ppo"}},
        ppo=training,
        stranded={"policy": {"type": "checkpoint", "run": "broken"}},
        broken={**training, **trouble("raise")},
    )
    assert "neither completed nor running" in here.run("--only", "replay", "--out", "alone").stderr
    assert here.run("--jobs", 4).returncode == 1
    assert here.episodes("replay") == here.episodes("ppo")
    assert "checkpoint of broken:seed-0" in here.result("stranded")["error"]
    shutil.rmtree(here.folder("ppo"))
    done = here.run("--resume")
    assert done.returncode == 2 and "replay:seed-0 was made with its earlier checkpoint" in done.stderr


@slow
def test_in_process_reaches_a_debugger_and_gives_the_same_episodes(here):
    (here.path / "probe.py").write_text(
        "import troubled\ndef make():\n    breakpoint()\n    return troubled.Walk()"
    )
    here.write(a={"env": {"target": "probe:make"}})
    process = here.start("run", "night.yaml", "--in-process", stdin=subprocess.PIPE)
    assert "(Pdb) 42" in process.communicate("p 6 * 7\ncontinue\n")[0]
    assert process.returncode == 0
    debugged = here.episodes("a")
    shutil.rmtree(here.out)
    assert here.write(a={}).run().returncode == 0
    assert here.episodes("a") == debugged


@slow
def test_a_terminal_gets_one_live_table_and_ctrl_c_saves(here):
    long = {"env": {"kwargs": {"step_s": 0.005}}, "evaluate": {"episodes": 100_000}}
    here.write(**{"[red]a": long, "later": {}})
    environment = {**here.environment, "TERM": "xterm"}
    terminal = pexpect.spawn(
        sys.executable, ["-m", "rollwright", "run", "night.yaml"], cwd=here.path, env=environment, timeout=120
    )
    terminal.expect(rb"steps/s.*reward.*left")
    terminal.expect(rb"\[red\]a:seed-0[^\n]*\d+/100,000 +[\d.]+ +[\d.]+ +[\d:]+[^\n]*\nlater:seed-0 +waiting")
    terminal.sendintr()
    terminal.expect("--resume")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 130
    assert here.result("[red]a")["status"] == "interrupted"
    assert here.result("[red]a")["episodes"] == len(here.episodes("[red]a")) > 0
    assert not here.folder("later").exists()


@slow
def test_a_closed_output_does_not_end_the_experiment(here):
    process = here.write(a={"seeds": [1, 2]}).start("run", "night.yaml")
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0
    assert here.result("a", 2)["status"] == "completed" and (here.out / "kpi.json").exists()
