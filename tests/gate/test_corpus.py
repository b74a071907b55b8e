import pytest

from rollwright.gate import gate_logs
from rollwright.gate.thresholds import read_threshold_table
from tests.events.logs import CORPUS, corpus_table, needs_corpus

pytestmark = needs_corpus
ISAAC = CORPUS / "isaaclab-thresholds.yaml"


@pytest.mark.parametrize("case", corpus_table("cases.json"), ids=lambda case: case["run"])
def test_a_real_run_gives_its_reward_or_fails(gate, case):
    call = gate(CORPUS / case["run"], "--min", "reward=-1e9", "--strict")
    if case["reward"] is None:
        assert (call.code, call.job["success"]) == (1, False)
        assert gate(CORPUS / case["run"], "--min", "reward=-1e9").code == 1
    else:
        assert (call.code, call.job["reward"]) == (0, case["reward"])


def test_the_whole_corpus_is_a_tree_of_workflows_and_tasks():
    names = {job.name for job in gate_logs(CORPUS, lower={"reward": 0}).jobs}
    assert names == {f"{task.parent.name}:{task.name}" for task in CORPUS.glob("*/*/")}


def test_a_real_run_that_stopped_early_warns_under_isaac_labs_own_file(gate):
    run = CORPUS / "rsl_rl/isaaclab-go2-robust"
    arguments = (run, "--config", ISAAC, "--mode", "full", "--task", "Isaac-Velocity-Flat-Unitree-Go2-v0")
    call = gate(*arguments)
    assert call.code == 0
    assert call.kpi["rsl_rl:Isaac-Velocity-Flat-Unitree-Go2-v0"]["reward_threshold"] == 15
    assert "142 of 1000 iterations" in call.out
    assert gate(*arguments, "--strict").code == 1


@pytest.mark.parametrize(
    ("mode", "task", "key"),
    [
        ("full", "Isaac-Velocity-Flat-Spot-v0", "Isaac-Velocity-Flat-Spot-v0"),
        ("full", "Isaac-Repose-Cube-Allegro-v0", "Isaac-Repose-Cube-Allegro-*"),
        ("full_test", "Isaac-Anything", "Isaac-*"),
        ("fast", "Isaac-Humanoid-v0", "rsl_rl:Isaac-Humanoid-v0"),
        ("fast_test", "Isaac-Ant-v0", None),
    ],
)
def test_isaac_labs_own_file_gives_each_task_its_key(mode, task, key):
    assert read_threshold_table(ISAAC, mode, {}, {}).key_for("rsl_rl", task) == key


def test_an_rllib_iteration_without_an_update_is_no_nan(gate):
    assert gate(CORPUS / "rllib/pong/model4_2_iters", "--min", "reward=-22", "--strict").code == 0


def test_thresholds_suggested_from_real_runs_pass_them(gate):
    for workflow in ("sb3", "skrl", "rl_games", "rllib", "mlagents"):
        suggestion = gate(CORPUS / workflow, "--suggest").out
        call = gate(CORPUS / workflow, config=suggestion)
        assert call.code == 0 and "SKIP" not in call.out and "stopped short" not in call.out
