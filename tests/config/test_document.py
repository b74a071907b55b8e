from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, TypeAdapter, ValidationError, model_validator

from rollwright.config.document import ConfigError, parse_document
from rollwright.config.schema import Schema


class Clip(Schema):
    type: Literal["clip"]
    clip: float = 1.0


class Load(Schema):
    type: Literal["load"]
    path: str


class Bound(Schema):
    value: float
    confidence: float = Field(0.95, lt=1)


class Run(Schema):
    steps: int = Field(1, gt=0)
    """Ticks to train for."""
    name: str = ""
    anneal: bool = False
    mode: Literal["fast", "exact"] = "fast"
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    speed: float | list[float] = 1.0
    pieces: tuple[Annotated[Clip | Load, Field(discriminator="type")], ...] = ()
    bounds: dict[str, float | Bound] = Field(default_factory=dict)
    kwargs: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _annealing_needs_steps(self):
        if self.anneal and self.steps == 1:
            raise ValueError("anneal needs steps")
        return self


def document(text):
    return parse_document(text, "f")


def faults(wrong, model=Run):
    with pytest.raises(ConfigError) as raised:
        (document(wrong) if isinstance(wrong, str) else wrong).validate(model)
    return str(raised.value).splitlines()


def test_a_valid_file_gives_frozen_values_that_survive_json():
    run = document("steps: 1e6\nanneal: yes\nseeds: [1, 2]\nkwargs: {flag: true}").validate(Run)
    assert (run.steps, run.anneal, run.seeds, run.kwargs) == (1_000_000, True, (1, 2), {"flag": True})
    assert Run.model_validate_json(run.model_dump_json()) == run
    assert Run.model_json_schema()["properties"]["steps"]["description"] == "Ticks to train for."
    with pytest.raises(ValidationError):
        run.steps = 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes: 5", "stpes: unknown key; did you mean 'steps'?"),
        ("bounds: {r: {value: 1, zz: 1}}", "bounds.r.zz: unknown key; expected one of: value, confidence"),
        ("steps: 0", "steps: expected a number greater than 0, got 0"),
        ("steps: 1.5", "steps: expected a whole number, got 1.5"),
        ("steps: true", "steps: expected a number, got true"),
        ("steps:", "steps: expected a whole number, got null"),
        ("seeds: [1, false]", "seeds[1]: expected a number, got false"),
        ("seeds: []", "seeds: expected at least 1 item, got a list of 0"),
        ("seeds: [x]", "seeds[0]: expected a whole number, got 'x'"),
        ("name: 1.10", "name: expected text, got 1.1; put it in quotes"),
        ("mode: exakt", "mode: expected 'fast' or 'exact', got 'exakt'; did you mean 'exact'?"),
        ("speed: x", "speed: expected a number or a list, got 'x'"),
        ("speed: [1, x]", "speed[1]: expected a number, got 'x'"),
        ("bounds: {r: .nan}", "bounds.r: expected a finite number, got nan"),
        ("bounds: {r: NaN}", "bounds.r: expected a finite number, got 'NaN'"),
        ("bounds: {r: true}", "bounds.r: expected a number, got true"),
        ("bounds: {r: {value: true}}", "bounds.r.value: expected a number, got true"),
        ("bounds: {r: {confidence: 0.9}}", "bounds.r.value: required, but missing"),
        ("kwargs: {a: [1e999]}", "kwargs.a[0]: expected a finite number, got inf"),
        ("kwargs: a:1", "kwargs: expected keys and values, got 'a:1'; put a space after the colon"),
        ("pieces: [{type: clip, clip: x}]", "pieces[0].clip: expected a number, got 'x'"),
        ("pieces: [{type: load, pth: x}]", "pieces[0].pth: unknown key; did you mean 'path'?"),
        (
            "pieces: [{type: lod}]",
            "pieces[0].type: expected one of 'clip', 'load', got 'lod'; did you mean 'load'?",
        ),
        ("pieces: [{path: x}]", "pieces[0]: needs the key 'type'"),
        ("anneal: true", "anneal needs steps"),
        ('"\\e[2Jname": 1', "\\x1b[2Jname: unknown key; did you mean 'name'?"),
    ],
)
def test_a_fault_is_one_line_that_names_the_key_and_what_was_expected(text, message):
    assert faults(text) == [f"f:1: {message}"]


def test_all_faults_come_at_once_in_the_order_of_the_file():
    lines = faults("stpes: 1\npieces:\n  - type: load\n    pth: x\nmode: 3")
    assert [line.split(": ")[:2] for line in lines] == [
        ["f:1", "stpes"],
        ["f:4", "pieces[0].pth"],
        ["f:5", "mode"],
    ]
    assert faults("".join(f"k{n}: 1\n" for n in range(100)))[20:] == ["and 80 more"]


def test_a_validator_s_own_message_survives_beside_an_unknown_key():
    class File(Schema):
        run: Run

    assert faults("run: {anneal: true}\nx: 1", File) == [
        "f:1: run: anneal needs steps",
        "f:2: x: unknown key; expected one of: run",
    ]


def test_a_type_adapter_refuses_true_as_a_number_too():
    assert faults("a: true", TypeAdapter(dict[str, float])) == ["f:1: a: expected a number, got true"]


def test_a_merge_is_deep_and_each_value_keeps_its_own_line():
    file = document(
        "shared:\n  steps: 0\n  kwargs: {a: 1, b: [1]}\nrun:\n  kwargs: {b: [2]}\n  name: 1\nbare:"
    )
    merged = file.at("run").merged_over(file.at("shared"))
    assert merged.data == {"steps": 0, "kwargs": {"a": 1, "b": [2]}, "name": 1}
    assert [line.split(": ")[:2] for line in faults(merged)] == [["f:2", "shared.steps"], ["f:6", "run.name"]]
    assert file.at("bare").merged_over(file.at("shared")).data == file.data["shared"]
    assert file.at("run").merged_over(file.at("absent")).without("name").data == {"kwargs": {"b": [2]}}
    assert str(file.error(("run", "env", "id"), "needed")) == "f:4: run.env.id: needed"


def test_a_mapping_of_another_type_inherits_nothing():
    base = document("p: {type: clip, clip: 2}")
    assert document("p: {type: load}").merged_over(base).data == {"p": {"type": "load"}}
    assert document("p: {type: clip}").merged_over(base).data == base.data


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ("a.b=1e-3", {"a": {"b": 0.001}}),
        ("a={c: [1]}", {"a": {"c": [1]}}),
        ("a=null", {"a": None}),
        ("seeds.1=7", {"seeds": [1, 7]}),
        ("task=step 1: fold #2=x", {"task": "step 1: fold #2=x"}),
        ("task='12'", {"task": "12"}),
        ("v1.5.x=2", {"v1.5": {"x": 2}}),
        ('new."x.y"=2', {"new": {"x.y": 2}}),
        ("new.timing/step/act.p99_ms=5", {"new": {"timing/step/act.p99_ms": 5}}),
    ],
)
def test_an_override_changes_only_its_own_value(override, changed):
    file = document("a: &a {b: 1}\nalias: *a\nseeds: [1, 2]\nv1.5: {x: 1}")
    before = file.data
    assert file.with_overrides([override]).data == before | changed
    assert file.data == before


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("steps", "expected KEY=VALUE"),
        ("a..b=1", "expected KEY=VALUE"),
        ("steps=", "expected a value"),
        ("steps.x=1", "steps is a single value"),
        ("seeds.5=1", "seeds is a list of 1"),
        ("seeds=[1", "not valid YAML"),
        ("steps=0", "greater than 0"),
        ("stpes=3", "did you mean 'steps'"),
        ("a." * 40 + "b=1", "limit of 32"),
    ],
)
def test_a_wrong_override_is_named_in_the_error(override, cause):
    with pytest.raises(ConfigError) as raised:
        document("steps: 2\nseeds: [1]").with_overrides([override]).validate(Run)
    assert str(raised.value).startswith(f"override {override}: ") and cause in str(raised.value)


def test_a_value_set_by_the_program_is_placed_where_it_came_from():
    file = document("name: a\ngrid: [0]")
    assert faults(file.without("grid").with_value(["steps"], 0, "sweep"))[0].startswith("sweep: steps:")
    assert faults(file.without("grid").with_value(["steps"], file.at("grid", 0)))[0].startswith(
        "f:2: grid[0]:"
    )
