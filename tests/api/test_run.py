"""`rollwright.run` and `load_results`."""

import functools
import gc
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import threadpoolctl  # noqa: F401  (its import sets KMP_DUPLICATE_LIB_OK)

import rollwright
from rollwright import UsageError, timing
from rollwright.connectors import Connector
from rollwright.events import read_scalars
from tests.experiment.workspace import Workspace

PPO = {
    "env": {"id": "CartPole-v1", "max_episode_steps": 20},
    "train": {"steps": 256, "rollout_steps": 64, "epochs": 1},
    "evaluate": {"episodes": 2},
}
RANDOM = {"env": PPO["env"], "policy": {"type": "random"}, "evaluate": {"episodes": 2}}
EITHER = pytest.mark.parametrize("in_process", [True, False])


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(runs, overrides=None, **flags):
    return rollwright.run({"runs": runs}, overrides, **{"in_process": True, "report": False, **flags})


def short_cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=3)


def test_a_file_with_overrides_gives_rows_that_load_again_and_prints_nothing(tmp_path, capfd):
    sweep = {"env.kwargs.step_s": [0, 1e-6], "env.kwargs.troubles": [[]]}
    here = Workspace(tmp_path).write(a={"sweep": sweep}, b={"gate": {"lower_thresholds": {"reward": 99}}})
    overrides = {"shared.evaluate.episodes": np.int64(3), "runs.b.seeds": range(2), "runs.b.task": "1e-3 #ü"}
    results = rollwright.run("night.yaml", overrides, jobs=2, trace=True, report=False)
    assert capfd.readouterr() == ("", "")
    assert results.folder == here.out
    assert not results.passed and not results
    assert [(row["seed"], row["passed"], row["env.kwargs.step_s"]) for row in results.rows] == [
        (0, True, 0),
        (0, True, 1e-6),
        (0, False, None),
        (1, False, None),
    ]
    assert results.rows[0]["env.kwargs.troubles"] == "[]"
    assert results.rows[3]["reward"] == here.result("b", 1)["metrics"]["reward"]
    assert {(row["status"], row["episodes"]) for row in results.rows} == {("completed", 3)}
    assert len({tuple(row) for row in results.rows}) == 1
    assert list(results.failures) == ["b:seed-0", "b:seed-1"]
    assert here.result("b")["spec"]["task"] == "1e-3 #ü"
    assert (here.folder("b") / "trace.json").exists()
    assert not (here.out / "report.html").exists()

    before = {path: path.stat().st_mtime_ns for path in [here.out, *here.out.rglob("*")]}
    loaded = rollwright.load_results("results/night")
    assert (loaded.rows, loaded.passed, loaded.folder) == (results.rows, False, results.folder)
    assert {path: path.stat().st_mtime_ns for path in [here.out, *here.out.rglob("*")]} == before


def test_a_run_that_is_missing_is_a_row_that_did_not_pass():
    assert [row["name"] for row in run({"a": RANDOM, "b": RANDOM}, only="a").rows] == ["a"]
    loaded = rollwright.load_results("results/experiment")
    assert not loaded.passed
    assert [(row["status"], row["passed"]) for row in loaded.rows] == [
        ("completed", True),
        ("not finished", False),
    ]
    assert loaded.rows[1]["reward"] is None


def test_a_suite_shows_its_table_and_an_older_plan_still_gives_the_swept_keys():
    tasks = ["CartPole-v1", "Acrobot-v1"]
    results = run({"a": {**RANDOM, "sweep": {"env.id": tasks}}})
    assert "<td>overall</td>" in results._repr_html_() and "return on 2 tasks" in repr(results)
    plan = json.loads((results.folder / "plan.json").read_text())
    for planned in plan["runs"].values():
        planned.pop("sweep", None)
    (results.folder / "plan.json").write_text(json.dumps(plan))
    assert [row["env.id"] for row in rollwright.load_results(results.folder).rows] == sorted(tasks)


def test_the_first_releases_folder_loads():
    results = rollwright.load_results(Path(__file__).parents[1] / "release/stored/0.1.0/output")
    assert [row["status"] for row in results.rows] == ["completed", "interrupted", "completed", "interrupted"]


@EITHER
def test_on_stats_is_called_here_while_the_run_waits_and_false_ends_only_that_training(in_process):
    calls = []

    def watch(name, seed, step, values):
        calls.append((seed, step, values["Is Training"]))
        assert (name, os.getpid(), threading.current_thread()) == ("ppo", here, thread)
        if values["Is Training"]:
            written = read_scalars(f"results/experiment/runs/ppo/seed-{seed}")["Steps/Executed"]
            assert written.steps.max() <= step == values["Steps/Executed"]
        return np.bool_(step < 128) if seed == 1 else 0  # only False is a no

    def call():
        nonlocal thread
        thread = threading.current_thread()
        runs = {"ppo": {**PPO, "seeds": [1, 2]}}
        return run(runs, on_stats=watch, in_process=in_process, jobs=1 if in_process else 2)

    here, thread = os.getpid(), None
    with ThreadPoolExecutor() as pool:
        results = pool.submit(call).result()
    assert [row["training_stopped"] for row in results.rows] == [True, False]
    assert [call[1:] for call in calls if call[0] == 1] == [(64, 1), (128, 1), (128, 0)]
    assert [(row["steps"], row["episodes"], row["passed"]) for row in results.rows] == [
        (128, 2, True),
        (256, 2, True),
    ]


@EITHER
@pytest.mark.parametrize("how", ["exception", "ctrl-c"])
def test_an_exception_or_ctrl_c_in_on_stats_stops_the_runs_which_then_resume(in_process, how):
    def watch(name, seed, step, values):
        if step == 128:
            if how == "exception":
                raise LookupError("mine")
            signal.raise_signal(signal.SIGINT)
            threading.Event().wait()

    runs = {"a": PPO, "later": RANDOM}
    with pytest.raises(LookupError if how == "exception" else KeyboardInterrupt):
        run(runs, on_stats=watch, in_process=in_process)
    rows = rollwright.load_results("results/experiment").rows
    assert [(row["status"], row["steps"]) for row in rows] == [("interrupted", 128), ("not finished", None)]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert run(runs, resume=True).passed


def test_an_event_stops_a_run_in_a_thread():
    stop, endless = threading.Event(), {**RANDOM, "evaluate": {"episodes": 10**6}}
    endless["policy"] = lambda observation: stop.set() or 0
    with ThreadPoolExecutor() as pool:
        results = pool.submit(run, {"a": endless}, stop=stop).result()
    assert (results.passed, results.rows[0]["status"]) == (False, "interrupted")


def test_sigterm_stops_the_runs_and_then_reaches_the_programs_own_handler():
    statuses = []
    before = signal.signal(
        signal.SIGTERM, lambda *_: statuses.append(rollwright.load_results("out").rows[0]["error"])
    )
    try:
        assert not run({"a": PPO}, out="out", on_stats=lambda *_: signal.raise_signal(signal.SIGTERM)).passed
    finally:
        signal.signal(signal.SIGTERM, before)
    assert statuses == ["interrupted"]


def test_lambdas_closures_and_objects_are_envs_and_policies_and_only_their_names_are_stored():
    def pushing(direction):
        return lambda observation: seen.add(direction) or direction

    seen = set()
    trained = run({"ppo": {**PPO, "env": lambda: gymnasium.make("CartPole-v1")}}, out="trained")
    policies = [pushing(0), pushing(1), rollwright.load_policy(trained.rows[0]["folder"])]
    env = {"target": functools.partial(gymnasium.make, "CartPole-v1"), "num_envs": 2}
    runs = {"a": {"env": env, "evaluate": {"episodes": 2}, "sweep": {"policy": policies}}}
    results = run(runs)
    assert results.passed and seen == {0, 1}
    assert results.rows[2]["reward"] == trained.rows[0]["reward"]
    assert '"<python>:<lambda>"' in (results.folder / "experiment.yaml").read_text()
    resumed = run(runs, resume=True)
    assert resumed.rows == results.rows
    assert "a change to them goes unnoticed" in resumed.warnings[0]
    shutil.copy(results.folder / "experiment.yaml", "copy.yaml")
    with pytest.raises(UsageError, match="only its name is stored"):
        rollwright.run("copy.yaml", in_process=True)


def test_wrappers_and_the_evaluations_env_may_be_lambdas_too():
    doubled = {
        **PPO["env"],
        "wrappers": [lambda env: gymnasium.wrappers.TransformReward(env, lambda r: 2 * r)],
    }
    evaluate = {"episodes": 1, "env": lambda: gymnasium.make("CartPole-v1", max_episode_steps=3)}
    assert run({"a": {**PPO, "env": doubled, "evaluate": evaluate}}).rows[0]["reward"] == 6


def test_a_checkpoint_that_needs_a_local_class_says_so():
    class Halve(Connector):
        def __call__(self, data, context):
            return data / 2

    results = run({"a": {**PPO, "connectors": {"observation": [{"target": Halve}]}}})
    assert results.passed
    with pytest.raises(UsageError, match=r"<python>:Halve.*top of a module"):
        rollwright.load_policy(results.rows[0]["folder"])


@pytest.mark.slow
def test_a_modules_function_goes_to_another_process_by_the_callers_import_path():
    results = run({"a": RANDOM}, {"runs.a.env": short_cartpole}, in_process=False)
    assert results.rows[0]["episode_length"] == 3


def test_experiments_with_modules_of_one_name_each_get_their_own(tmp_path):
    for limit in (2, 4):
        (folder := tmp_path / str(limit)).mkdir()
        code = f"import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1', max_episode_steps={limit})"
        (folder / "my_envs.py").write_text(code)
        keys = "{env: {target: 'my_envs:make'}, policy: {type: random}, evaluate: {episodes: 1}}"
        (folder / "e.yaml").write_text(f"runs: {{a: {keys}}}")
        results = rollwright.run(folder / "e.yaml", out=folder / "out", in_process=True, report=False)
        assert results.rows[0]["episode_length"] == limit


def cyclic():
    keys = {}
    keys["kwargs"] = keys
    return keys


@pytest.mark.parametrize(
    ("keys", "flags", "words"),
    [
        ({"evalute": {}}, {}, "runs.a.evalute: unknown key; did you mean 'evaluate'"),
        ({"env": {"id": "No-v1"}}, {}, "runs.a.env.id: can't make 'No-v1'"),
        ({"env": lambda: None}, {"in_process": False}, "runs.a.env: .*in_process=True"),
        ({"env": {"target": lambda: None, "workers": 1}}, {}, "runs.a.env: workers are other"),
        ({"evaluate": {"env": {"target": lambda: None, "workers": 1}}}, {}, "workers are other"),
        ({"env": gymnasium.Env()}, {}, "give a function that makes it"),
        ({"env": {"id": "A", "kwargs": {"target": print}}}, {}, "kwargs.target: .*bind it"),
        ({"env": {"id": "A", "kwargs": {"goal": np.ones(2)}}}, {}, "ndarray can't be stored"),
        ({"env": {"id": "A", "kwargs": {1: 2}}}, {}, "keys must be text"),
        ({"env": cyclic()}, {}, "limit of 32 levels"),
        ({}, {"overrides": {"runs.a.task": float("nan")}}, "finite"),
        ({}, {"overrides": {"runs.b.seeds": [1]}}, "no such run"),
        ({}, {"overrides": "runs.a.seeds=[1]"}, "overrides must be"),
        ({}, {"jobs": 0}, "jobs must be 1 or more"),
        ({}, {"jobs": 2}, "^in_process=True runs one at a time, here: leave out `jobs`"),
        ({}, {"only": ["b"]}, "no run 'b'"),
        ({}, {"on_stats": 3}, "on_stats must be a plain function"),
        ({}, {"on_stats": lambda *_: run({"b": RANDOM}, out="inner"), "out": "outer"}, "can't start another"),
    ],
)
def test_a_wrong_call_is_a_usage_error_and_leaves_no_folder(keys, flags, words):
    with pytest.raises(UsageError, match=words):
        run({"a": RANDOM | keys}, **flags)
    assert not Path("results/experiment").exists()


def test_a_folder_is_never_overwritten_and_only_an_output_folder_loads():
    run({"a": RANDOM})
    with pytest.raises(UsageError, match=r"never overwritten; add resume=True to .* another `out`$"):
        run({"a": RANDOM})
    with pytest.raises(UsageError, match="no such folder"):
        rollwright.load_results("absent")


def test_a_crash_is_a_row_with_its_traceback_in_the_log_and_its_text_stays_text(capfd):
    def explode(observation):
        raise RuntimeError("<script>alert(1)</script> \x1b[2J")

    results = run({"a": {**RANDOM, "policy": explode}})
    assert capfd.readouterr() == ("", "")
    assert results.rows[0]["status"] == "failed"
    assert "in explode" in Path(results.rows[0]["folder"], "log.txt").read_text()
    page = results._repr_html_()
    assert "<td>failed</td>" in page and "&lt;script&gt;alert(1)" in page
    assert "<script" not in page and "\x1b" not in page + repr(results)


def test_progress_prints_what_the_command_does(capsys):
    run({"a": RANDOM}, progress=True)
    out, err = capsys.readouterr()
    assert "policy_inference" in out and "completed: 1 of 1" in out and "a:seed-0 started" in err


def test_the_callers_timers_and_a_runs_stay_apart():
    timing.reset()
    with timing.Timer("before"):
        pass
    with timing.Timer("study"):
        assert run({"a": {**RANDOM, "gate": {"lower_thresholds": {"timing/step.count": 1}}}}).passed
    assert list(timing.snapshot()) == ["before", "study"]


def process_state():
    gc.collect()
    process, loggers = psutil.Process(), [logging.getLogger(name) for name in ("", "rollwright")]
    torch = sys.modules.get("torch")
    return {
        "threads": set(threading.enumerate()),
        "files": process.num_fds(),
        "children": process.children(recursive=True),
        "logging": [(logger.handlers[:], logger.level, logger.propagate) for logger in loggers],
        "signals": {number: signal.getsignal(number) for number in signal.Signals},
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "torch": torch and (torch.get_rng_state().tolist(), torch.get_num_threads()),
        "places": (sys.path[:], os.getcwd()),
        **{f"${name}": value for name, value in os.environ.items()},
    }


@EITHER
def test_repeated_calls_leave_the_process_as_it_was(in_process):
    def prune(*_):
        raise LookupError

    before, runs = process_state(), {"a": {**PPO, "env": short_cartpole}}
    assert run(runs, out="done", in_process=in_process).passed
    with pytest.raises(LookupError):
        run(runs, out="pruned", in_process=in_process, on_stats=prune)
    assert process_state() == before


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_its_own_classes_load_again(tmp_path):
    script = f"""
import rollwright
from rollwright.connectors import Connector
print("started")
class Halve(Connector):
    def __call__(self, data, context):
        return data / 2
assert rollwright.run({{"runs": {{"a": {RANDOM}}}}}, out="apart", report=False).passed
own = {{**{PPO}, "connectors": {{"observation": [{{"target": Halve}}]}}}}
results = rollwright.run({{"runs": {{"a": own}}}}, out="own", in_process=True, report=False)
assert rollwright.load_policy(results.rows[0]["folder"])([0, 0, 0, 0]) in (0, 1)
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
    with pytest.raises(UsageError, match=r"__main__:Halve.*script or notebook"):
        rollwright.load_policy("own/runs/a/seed-0")
