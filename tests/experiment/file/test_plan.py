import json
import re

import jsonschema
import pytest

from rollwright.config.document import parse_document
from rollwright.errors import UsageError
from rollwright.experiment.file.plan import RunId, read_experiment_file
from rollwright.experiment.file.schema import experiment_schema
from rollwright.experiment.file.starter import SCHEMA_FILE, write_starter
from rollwright.experiment.output.folder import take_output

SHARED = """\
shared:
  env: {id: CartPole-v1, num_envs: 8, kwargs: {sutton_barto_reward: true}}
  evaluate: {episodes: 5}
runs:
"""
TRAIN = "train: {steps: 1000}"


@pytest.fixture
def read(tmp_path):
    def read(runs, *overrides, head=SHARED):
        (tmp_path / "night.yaml").write_text(head + "".join(f"  {line}\n" for line in runs.splitlines()))
        return read_experiment_file(tmp_path / "night.yaml", overrides)

    return read


def test_own_values_win_over_shared_and_overrides_over_both(read):
    runs = f"a: {{{TRAIN}}}\nb: {{{TRAIN}, env: {{num_envs: 2}}}}\nc: {{{TRAIN}, env: {{num_envs: 2}}}}"
    plan = read(runs, "shared.env.num_envs=4", "runs.c.env.num_envs=3")
    assert [run.spec.env.num_envs for run in plan.runs.values()] == [4, 2, 3]
    assert plan.runs["b"].spec.env.kwargs == {"sutton_barto_reward": True}
    assert plan.name == "night" and plan.run_ids()[0] == RunId("a", 0)
    assert plan.notes == ["shared.env.num_envs=4 does not change b, c: a run's own value wins over `shared`"]


def test_another_kind_of_env_inherits_nothing_that_belongs_to_the_shared_one(read):
    policy = "policy: {type: callable, target: 'my:act'}"
    plan = read(f"own: {{{policy}, env: {{target: 'my:make'}}}}\narm: {{{policy}, env: {{remote: 'lab:1'}}}}")
    own, arm = (run.spec.env for run in plan.runs.values())
    assert (own.id, own.target, own.kwargs, own.num_envs) == (None, "my:make", {}, 8)
    assert (arm.id, arm.remote, arm.kwargs, arm.num_envs) == (None, "lab:1", {}, 1)


@pytest.mark.parametrize("shared", ["{type: callable, target: 'my:act'}", "{hidden: [8]}"])
def test_another_type_of_policy_replaces_the_shared_one(read, shared):
    plan = read("a: {policy: {type: random}}", head=SHARED.replace("runs:", f"  policy: {shared}\nruns:"))
    assert plan.runs["a"].spec.policy.type == "random"


def test_a_checkpoints_run_replaces_a_shared_path(read):
    head = SHARED.replace("runs:", "  policy: {type: checkpoint, path: old}\nruns:")
    policy = read(f"a: {{{TRAIN}}}\nb: {{policy: {{run: a}}}}", head=head).runs["b"].spec.policy
    assert (policy.run, policy.path) == ("a", None)


@pytest.mark.parametrize(
    "name", ["../up", "/tmp/x", "a\\b", "..", ".hid", "a:b", "", "a\x1bb", "-x", "n" * 201]
)
def test_a_name_that_cannot_be_one_folder_is_refused(read, name):
    with pytest.raises(UsageError, match=r"night\.yaml:5: runs.*a name can't"):
        read(f"{json.dumps(name)}: {{{TRAIN}}}")
    with pytest.raises(UsageError, match=r"night\.yaml:1: name: a name can't"):
        read(f"a: {{{TRAIN}}}", head=f"name: {json.dumps(name)}\n{SHARED}")


@pytest.mark.parametrize(
    ("runs", "overrides", "message"),
    [
        ("a: {trian: {steps: 5}}", (), ":5: runs.a.trian: unknown key; did you mean 'train'?"),
        (f"a: {{{TRAIN}, swep: {{}}}}", (), "did you mean 'sweep'?"),
        (f"a: {{{TRAIN}}}\nA: {{{TRAIN}}}", (), "upper and lower case"),
        (f"ppo: {{{TRAIN}}}", ("runs.pop.train.steps=5",), "no such run; did you mean 'ppo'?"),
        (f"a: {{{TRAIN}}}", ("train.steps=5",), "put it under `shared` or `runs.<name>`"),
        (f"a:\n  {TRAIN}\n  sweep:\n    train.gama: [0.9]", (), ":8: runs.a.sweep.train.gama"),
        (f"a: {{{TRAIN}, sweep: {{train.gamma: [0.9, 7]}}}}", (), "train.gamma[1]: expected a number"),
        (f"a: {{{TRAIN}, sweep: {{train.gamma: 0.9}}}}", (), "expected a list of the values"),
        (f"a: {{{TRAIN}, sweep: {{train.gamma: [0.9, 0.90]}}}}", (), "in the sweep twice"),
        (f"a: {{{TRAIN}, sweep: {{train.gamma: [0.9]}}}}", ("runs.a.train.gamma=0.5",), "the sweep sets"),
        (f"ppo: {{{TRAIN}}}\nb: {{policy: {{type: checkpoint, run: pop}}}}", (), "did you mean 'ppo'?"),
        ("a: {policy: {type: random}}\nb: {policy: {type: checkpoint, run: a}}", (), "a does not train"),
        (f"a: {{{TRAIN}, policy: {{type: checkpoint, run: a}}}}", (), "wait for each other"),
    ],
)
def test_a_mistake_is_named(read, runs, overrides, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(runs, *overrides)


def test_a_grid_makes_a_named_run_for_each_combination(read):
    plan = read(f"a: {{{TRAIN}, sweep: {{train.learning_rate: [1e-3, 3e-4], env: {{num_envs: [2, 4]}}}}}}")
    assert {name: (r.spec.train.learning_rate, r.spec.env.num_envs) for name, r in plan.runs.items()} == {
        "a-learning_rate=0.001,num_envs=2": (1e-3, 2),
        "a-learning_rate=0.001,num_envs=4": (1e-3, 4),
        "a-learning_rate=0.0003,num_envs=2": (3e-4, 2),
        "a-learning_rate=0.0003,num_envs=4": (3e-4, 4),
    }
    assert len(plan.select(["a"])) == 4
    assert plan.select(["a-learning_rate=0.001,num_envs=4:0"]) == [plan.run_ids()[1]]


def test_a_list_makes_just_its_points_and_no_value_becomes_a_path(read):
    plan = read(f"a: {{{TRAIN}, sweep: [{{}}, {{env.target: 'my:make'}}, {{task: ../../x, seeds: [1, 2]}}]}}")
    assert list(plan.runs) == ["a-base", "a-target@2", "a-task@3,seeds=1x2"]
    assert plan.runs["a-target@2"].spec.env.id is None
    assert len(plan.run_ids()) == 4


def test_an_override_can_change_a_sweeps_values(read):
    plan = read(f"a: {{{TRAIN}, sweep: {{train.gamma: [0.9, 0.8]}}}}", "runs.a.sweep.train.gamma=[0.5]")
    assert list(plan.runs) == ["a-gamma=0.5"]


def test_an_accidental_million_is_refused_before_it_is_expanded(read):
    grid = ", ".join(f"env.kwargs.k{n}: {list(range(10))}" for n in range(6))
    with pytest.raises(UsageError, match=r"1,000,000 runs.*limit.*10,000"):
        read(f"a: {{{TRAIN}, sweep: {{{grid}}}}}")


def test_a_run_uses_each_checkpoint_of_a_sweep_by_the_same_seed_or_else_the_first(read):
    plan = read(
        f"a: {{{TRAIN}, seeds: [1, 2], sweep: {{train.gamma: [0.9, 0.8]}}}}\n"
        "b: {seeds: [2, 7], policy: {type: checkpoint, run: a}}"
    )
    assert plan.source_of(RunId("b-gamma=0.8", 2)) == RunId("a-gamma=0.8", 2)
    assert plan.source_of(RunId("b-gamma=0.9", 7)) == RunId("a-gamma=0.9", 1)


@pytest.mark.parametrize(("only", "message"), [("pop", "did you mean 'ppo'"), ("ppo:3", "seeds are 1, 2")])
def test_only_names_what_there_is(read, only, message):
    with pytest.raises(UsageError, match=message):
        read(f"ppo: {{{TRAIN}, seeds: [1, 2]}}").select([only])


def test_the_stored_copy_has_the_overrides_applied(read, tmp_path):
    plan = read(f"'1e3': {{{TRAIN}}}", "shared.task='1e-3'", "shared.train.learning_rate=1e-7")
    with take_output(tmp_path / "out", plan, None, resume=False):
        copy = read_experiment_file(tmp_path / "out" / "experiment.yaml")
    assert copy.runs["1e3"].spec == plan.runs["1e3"].spec


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA_FILE.read_text()) == experiment_schema(), (
        "run: python -m rollwright.experiment.file.schema"
    )


def test_editors_accept_partial_runs_and_flag_mistakes(tmp_path):
    jsonschema.Draft202012Validator.check_schema(schema := experiment_schema())
    validator = jsonschema.Draft202012Validator(schema)
    write_starter(tmp_path / "starter.yaml")
    good = [
        (tmp_path / "starter.yaml").read_text(),
        "shared: {env: {num_envs: 2}, train: {gamma: 0.9}, policy: {type: callable}}\nruns: {a: null}",
        "runs: {a: {policy: {target: 'a:b'}, sweep: {train.gamma: [1]}}}",
        "runs: {a: {gate: {lower_thresholds: {reward: 1, success_rate: {value: 0.5, confidence: 0.9}}}}}",
    ]
    bad = ["runs: {a: {trian: {}}}", "runs: {a/b: {}}", "runs: {a: {policy: {type: mpl}}}", "shared: {}"]
    verdicts = [validator.is_valid(parse_document(text, "file").data) for text in [*good, *bad]]
    assert verdicts == [True] * len(good) + [False] * len(bad)


def test_the_starters_commented_run_is_valid(tmp_path):
    write_starter(path := tmp_path / "starter.yaml")
    before, after = path.read_text().split("  # ppo:")
    path.write_text(before + "  ppo:" + after.replace("\n  # ", "\n  "))
    assert read_experiment_file(path).runs["ppo"].spec.train.steps == 100_000


def test_a_token_in_the_file_gets_a_note_that_it_is_stored(read):
    run = "a: {env: {remote: '127.0.0.1:1', kwargs: {%s}}, policy: {type: random}}"
    assert read(run % "timeout_s: 1").notes == []
    (note,) = read(run % "token: secret").notes
    assert "ROLLWRIGHT_TOKEN" in note and "secret" not in note
