"""The manual's Python page, in a real kernel and a real study."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rollwright
from tests.experiment.run.test_robot_runs import lab, reaching  # noqa: F401
from tests.release.test_manual import BLOCK

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()


def examples(heading):
    return [text for _, text in BLOCK.findall(PAGE.split(f"## {heading}\n")[1].split("\n## ")[0])]


@pytest.fixture
def kernel(tmp_path, tmp_path_factory, monkeypatch):
    """Starts this environment's Python as a kernel that listens on socket files."""
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client").KernelManager
    home = tmp_path_factory.mktemp("k")  # short: it holds sockets
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(home))
    kernel = manager(transport="ipc", ip=str(home / "k"), connection_file=str(home / "k.json"))
    client = None

    def start(environment=os.environ):
        nonlocal client
        kernel.start_kernel(cwd=tmp_path, env=dict(environment))
        client = kernel.blocking_client()
        client.start_channels()
        client.wait_for_ready(240)
        return kernel, client

    yield start
    if client:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def execute(client, cell):
    """What the cell shows, by kind of message."""
    shown = {}
    reply = client.execute_interactive(
        cell, output_hook=lambda message: shown.update({message["msg_type"]: message["content"]}), timeout=400
    )
    assert reply["content"]["status"] == "ok", reply["content"]
    return {kind: content for kind, content in shown.items() if kind not in ("status", "execute_input")}


def test_the_manuals_notebook_shows_its_tables_and_nothing_else(kernel):
    pytest.importorskip("pandas")
    _, client = kernel()
    first, second = (execute(client, cell) for cell in examples("In a notebook"))
    assert list(first) == list(second) == ["execute_result"]
    assert "<td>ppo-learning_rate=0.001</td>" in first["execute_result"]["data"]["text/html"]
    assert "completed: 3 of 3" in first["execute_result"]["data"]["text/html"]
    assert second["execute_result"]["data"]["text/plain"].splitlines()[2].split()[2] == "0.0001"


@pytest.mark.parametrize("in_process", [False, True])
def test_a_notebooks_interrupt_parks_the_robot_and_the_kernel_lives_on(kernel, lab, in_process):  # noqa: F811
    lab.write({}, a={**reaching(lab.server.address, 600), "evaluate": {"episodes": 5}})
    manager, client = kernel(lab.environment)
    cell = f"import rollwright\nrollwright.run('night.yaml', in_process={in_process}, report=False)"
    client.execute(cell, stop_on_error=False)  # else the kernel may abort a cell sent just after its reply
    lab.wait_for("far")
    manager.interrupt_kernel()
    while (reply := client.get_shell_msg(timeout=240))["msg_type"] != "execute_reply":
        pass  # the wait for the kernel asked more than once
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    assert abs(float((lab.marks / "angles").read_text().split()[-1])) < 0.05
    assert (lab.result("a")["status"], lab.result("a")["episodes"]) == ("interrupted", 0)
    asked = "rollwright.load_results('results/night').rows[0]['status']"
    assert execute(client, asked)["execute_result"]["data"]["text/plain"] == "'interrupted'"


def test_the_manuals_study_takes_fifteen_lines_and_prunes(tmp_path):
    pytest.importorskip("optuna")
    (script,) = examples("Tune with Optuna")
    assert len([line for line in script.splitlines() if line]) <= 15
    states = "print(*(trial.state.name for trial in study.trials), study.best_trial.number, study.best_value)"
    *states, best, value = subprocess.check_output(
        [sys.executable, "-c", script + states], cwd=tmp_path, text=True
    ).split()
    assert set(states) == {"COMPLETE", "PRUNED"}
    rows = [rollwright.load_results(tmp_path / f"study/{n}").rows[0] for n in range(len(states))]
    assert [row["status"] == "interrupted" for row in rows] == [state == "PRUNED" for state in states]
    assert any(row["steps"] < 10_000 for row in rows)
    assert rows[int(best)]["reward"] == float(value)
    assert not list(tmp_path.rglob("report.html"))
