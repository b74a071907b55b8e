"""The manual's tables of keys agree with the schemas: no key is missing or invented, and defaults are equal.

The line above a table names the classes whose keys it lists, as in `<!-- keys: EnvSpec -->`.

- In `| key | default | meaning |`, a row has one key or several, each in backticks and dotted if nested. Its
  default is YAML in backticks (one for all, or one for each), `required`, or nothing where the schema has
  none. The keys of a small section need no rows if the section's own row names them in backticks.
- In `| type | keys | meaning |`, the line above names a key that takes several types, as in
  `<!-- keys: ConnectorsSpec.action -->`. A row lists its type's keys as `name` or `name: default`.

A section, a `type` and an `algorithm` need no row. A key that classes inherit needs a row for one of them.
"""

import inspect
import re
import typing
from collections import Counter
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, create_model
from pydantic_core import to_jsonable_python

from rollwright.config.document import parse_document
from rollwright.experiment.file.plan import ExperimentFile
from rollwright.experiment.file.spec import RunSpec
from rollwright.gate.thresholds import TaskThresholds
from rollwright.robot import RemoteEnv
from rollwright.robot.client.slot import RemoteSlot
from rollwright.robot.config.spec import RobotSpec
from rollwright.robot.drivers.lerobot.driver import LeRobotDriver
from rollwright.robot.drivers.sim_arm.driver import SimArm
from tests.release.test_manual import PAGES, ROOT

TABLE = re.compile(
    r"(?:^<!-- keys: (.*) -->\n+)?^\| (key \| default|type \| keys) \|.*\n\|[-| ]+\n((?:\|.*\n)*)",
    re.MULTILINE,
)
CODE = re.compile(r"`([^`]+)`")


def models_in(hint):
    if inspect.isclass(hint) and issubclass(hint, BaseModel):
        hint.model_rebuild()
        return [hint]
    return [model for part in typing.get_args(hint) for model in models_in(part)]


@dataclass(frozen=True)
class Key:
    model: type[BaseModel]
    name: str

    def __repr__(self):
        return f"{self.model.__name__}.{self.name}"

    @property
    def field(self):
        return self.model.model_fields[self.name]

    @property
    def sections(self):
        return models_in(self.field.annotation)

    @property
    def as_declared(self):
        declaring = (base for base in self.model.__mro__ if self.name in inspect.get_annotations(base))
        return Key(next(declaring), self.name)

    def has_default(self, written):
        if self.field.is_required():
            return written == "required"
        default = to_jsonable_python(self.field.get_default(call_default_factory=True))
        if written in ("", "required"):
            return not written and (default in (None, [], {}) or bool(self.sections))
        value = parse_document(f"value: {written}", "the manual").data["value"]
        return value == default and isinstance(value, bool) == isinstance(default, bool)


def keys_under(models):
    for model in models:
        for name in model.model_fields:
            yield (key := Key(model, name))
            yield from keys_under(key.sections)


def arguments(name, *classes):
    """What `options` or `kwargs` pass to these, as a model."""
    parameters = [p for cls in classes for p in inspect.signature(cls).parameters.values()]
    defaults = {p.name: ... if p.default is p.empty else p.default for p in parameters}
    return create_model(name, **{key: (typing.Any, value) for key, value in defaults.items()})


KEYS = set(keys_under([ExperimentFile, RunSpec, RobotSpec, TaskThresholds]))
ARGUMENTS = [
    arguments("RemoteEnv", RemoteSlot, RemoteEnv),
    arguments("SimArm", SimArm),
    arguments("LeRobotDriver", LeRobotDriver),
]
MODELS = {model.__name__: model for model in [*(key.model for key in KEYS), *ARGUMENTS]}


def find(models, path):
    first, _, rest = path.partition(".")
    keys = [Key(model, first) for model in models if first in model.model_fields]
    return find([section for key in keys for section in key.sections], rest) if rest else keys


def named_models(name):
    model, _, path = name.partition(".")
    assert model in MODELS, f"{model} is none of {', '.join(sorted(MODELS))}"
    return [m for key in find([MODELS[model]], path) for m in key.sections] if path else [MODELS[model]]


def key_row(models, keys, default):
    paths = CODE.findall(keys)
    defaults = CODE.findall(default) if re.fullmatch(r"`[^`]+`(, `[^`]+`)*", default) else [default]
    defaults *= len(paths) if len(defaults) == 1 else 1
    return [(path, find(models, path), written) for path, written in zip(paths, defaults, strict=True)]


def type_row(models, kind, keys):
    (tag,) = CODE.findall(kind)
    typed = [model for model in models if tag in typing.get_args(model.model_fields["type"].annotation)]
    entries = [(tag, find(typed, "type"), None)]
    for name, _, default in (code.partition(": ") for code in CODE.findall(keys)):
        found = find(typed, name)
        entries.append((name, found, default or "required" * any(key.field.is_required() for key in found)))
    return entries


def read_tables(text):
    """The keys that have a row, those that their section's row names, and what is wrong."""
    listed, mentioned, faults = [], [], []
    for names, header, rows in TABLE.findall(text):
        models = [model for name in names.split() for model in named_models(name)]
        for row in rows.splitlines() if names else []:
            first, second, meaning = (cell.strip() for cell in row.split("|", 3)[1:])
            for path, keys, default in (key_row if header.startswith("key") else type_row)(
                models, first, second
            ):
                faults += [] if keys else [f"{names} has no `{path}`"]
                if default is not None:
                    faults += [f"{key} has another default" for key in keys if not key.has_default(default)]
                    listed += set(keys)
                words = re.findall(r"\w+", " ".join(CODE.findall(meaning)))
                mentioned += [k for key in keys for k in keys_under(key.sections) if k.name in words]
    return listed, mentioned, faults


@pytest.fixture(scope="module")
def manual():
    return {page: read_tables(page.read_text()) for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_keys_exist_and_have_the_defaults_that_it_gives(manual, page):
    _, _, faults = manual[page]
    assert not faults, "\n".join(faults)


def test_every_table_of_keys_names_its_classes():
    tables = [(page, names) for page in PAGES for names, _, _ in TABLE.findall(page.read_text())]
    assert [page.name for page, names in tables if not names] == []


def test_every_key_is_in_a_table(manual):
    named = {key.as_declared for listed, mentioned, _ in manual.values() for key in listed + mentioned}
    needed = [key for key in KEYS if not key.sections and key.name not in ("type", "algorithm")]
    missing = sorted(repr(key) for key in needed if key.as_declared not in named)
    assert not missing, " ".join(missing)


def test_no_key_has_two_rows(manual):
    rows = Counter(key for listed, _, _ in manual.values() for key in listed if not key.sections)
    assert [key for key, count in rows.items() if count > 1] == []


@pytest.mark.parametrize(
    ("row", "sound"),
    [
        ("| `env.num_envs`, `resources.gpus` | `1`, `0` |", True),
        ("| `env.chunk`, `task` | |", True),
        ("| `train.updates` | `4e3` |", True),
        ("| `train.steps` | required |", True),
        ("| `env.num_env` | `1` |", False),
        ("| `env.num_envs` | `2` |", False),
        ("| `env.num_envs` | `true` |", False),
        ("| `env.num_envs` | |", False),
        ("| `env.chunk` | required |", False),
        ("| `env.chunk` | none |", False),
        ("| `train.steps` | |", False),
    ],
)
def test_a_wrong_row_is_found(row, sound):
    _, _, faults = read_tables(
        f"<!-- keys: RunSpec -->\n| key | default | meaning |\n|---|---|---|\n{row} A. |\n"
    )
    assert (not faults) == sound


@pytest.mark.parametrize(
    ("row", "sound"),
    [
        ("| `smooth` | `alpha: 0.6` |", True),
        ("| `smooth` | `alpha` |", False),
        ("| `smooth` | `low` |", False),
        ("| `smoth` | |", False),
    ],
)
def test_a_wrong_row_of_types_is_found(row, sound):
    head = "<!-- keys: ConnectorsSpec.action -->\n| type | keys | meaning |\n|---|---|---|\n"
    _, _, faults = read_tables(f"{head}{row} A. |\n")
    assert (not faults) == sound
