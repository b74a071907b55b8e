"""All that users' programs and files may rely on, as one fact a line.

`python -m tests.release.surface` adds the new facts to promised.txt. It never removes one.
"""

import enum
import importlib
import inspect
import json
import re
import tomllib
import typing
from pathlib import Path

import typer.main
from google.protobuf import descriptor_pb2

import rollwright
from rollwright.cli import app
from rollwright.experiment.file.schema import experiment_schema
from rollwright.experiment.file.spec import RunSpec
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.gate.thresholds import TaskThresholds
from rollwright.robot.client.slot import RemoteSlot
from rollwright.robot.config.spec import RobotSpec
from rollwright.robot.drivers.lerobot.driver import LeRobotDriver
from rollwright.robot.drivers.sim_arm.driver import SimArm
from rollwright.stats.plugins import GROUP
from rollwright.timing.summary import FIELDS

PROMISED = Path(__file__).with_name("promised.txt")
PACKAGE = Path(rollwright.__file__).parent
SPECIAL_METHODS = ("__call__", "__enter__", "__exit__", "__len__", "__bool__", "__getitem__", "__iter__")

# What users receive and never build. Only these members are promised, and not the class's name.
RECEIVED = {
    "load_policy()": ("policies.loaded:LoadedPolicy", ["__call__", "reset"]),
    "run()": ("api.results:Results", ["passed", "folder", "rows", "failures", "warnings", "__bool__"]),
    "snapshot()[path]": ("timing.summary:TimerStats", [*FIELDS, "device"]),
    "Dataset()[i]": (
        "datasets.reader:DatasetEpisode",
        ["__len__", "__getitem__", "__iter__", "index", "task", "tasks", "facts", "frames"],
    ),
    "DatasetWriter().episode()": (
        "datasets.writer:EpisodeWriter",
        ["__len__", "__enter__", "__exit__", "add", "extend", "finish", "discard"],
    ),
    "gate_logs()": ("gate.verdict:Verdict", ["jobs", "passed", "__bool__"]),
    "gate_logs().jobs[i]": ("gate.verdict:JobVerdict", ["name", "passed", "reasons", "warnings", "checks"]),
    "gate_logs().jobs[i].checks[i]": ("gate.verdict:Check", ["name", "passed", "value", "bound", "margin"]),
}
# Members and arguments of exported classes that only we use.
INTERNAL_MEMBERS = {
    "UsageError": {"keys"},
    "Connector": {"keeps_cameras"},
    "Context": {"infos", "rows_left", "taken_over"},
    "Step": {"intervened", "known_rewards", "rows_left"},
    "BatchedEnv": {
        *("unpaced", "has_operator", "hand_over", "use_teleop", "name_episode", "push_progress", "set_scene"),
        *("rubric", "set_label_key", "corrections", "review_labels", "interruptions"),
        *("reward_source", "can_conclude", "conclude", "request_info", "request_ticks"),
    },
    "DatasetWriter": {"flush"},
    "EpisodeWriter": {"wait"},
    "RemoteEnv": {"request_ticks"},
    "SimArmEnv": {"executed_action"},
}
INTERNAL_VARIABLES = {"ROLLWRIGHT_SHIPPED_ROOT"}  # a Ray task tells its own run


def facts():
    return sorted({*library(), *installation(), *commands(), *file_keys(), *protocol()})


def promised():
    return PROMISED.read_text().splitlines()


def exports():
    """Each public name, with the package that exports it."""
    for file in sorted(PACKAGE.rglob("__init__.py")):
        package = importlib.import_module(".".join(file.parent.relative_to(PACKAGE.parent).parts))
        for name in getattr(package, "__all__", ()):
            yield package.__name__, name, getattr(package, name)


def library():
    for package, name, thing in exports():
        where = f"python {package}.{name}"
        yield from _class(where, thing) if inspect.isclass(thing) else _function(where, thing)
    for label, (target, members) in RECEIVED.items():
        module, name = target.split(":")
        received = getattr(importlib.import_module(f"rollwright.{module}"), name)
        yield from _members(f"python {label}", received, set(members).intersection(_names_in(received)))


def _class(where, cls):
    yield where
    for base in cls.__mro__[1:-1]:
        if base.__name__ in rollwright.__all__ or re.match("builtins|gymnasium", base.__module__):
            yield f"{where} derives from {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{where}.{member.name} = {member.value!r}" for member in cls)
        return
    is_protocol, internal = getattr(cls, "_is_protocol", False), INTERNAL_MEMBERS.get(cls.__name__, set())
    if not (is_protocol or issubclass(cls, Exception)) and inspect.isfunction(cls.__init__):
        yield from _function(where, cls.__init__, internal)
    names = {name for name in _names_in(cls) if not name.startswith("_") or name in SPECIAL_METHODS}
    if is_protocol or inspect.isabstract(cls):  # one more would break every user's class
        required = names if is_protocol else cls.__abstractmethods__
        yield f"{where} must implement: {', '.join(sorted(required))}"
    yield from _members(where, cls, names - internal)


def _names_in(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rollwright")]
    assigned = re.findall(
        r"^ +(?:self\.\w+, )*self\.\w+(?=(?::.*)? = )", "".join(map(inspect.getsource, ours)), re.MULTILINE
    )
    declared = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return declared.union(re.findall(r"self\.(\w+)", "".join(assigned)))


def _members(where, cls, names):
    for name in names:
        yield f"{where}.{name}"
        if inspect.isroutine(member := getattr(cls, name, None)):
            yield from _function(f"{where}.{name}", member, INTERNAL_MEMBERS.get(cls.__name__, ()))


def _function(where, function, internal=()):
    yield where
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.name not in ("self", *internal)
    ]
    needed = []
    for position, p in enumerate(parameters):
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        place = {p.KEYWORD_ONLY: "keyword", p.POSITIONAL_ONLY: f"only #{position}"}.get(
            p.kind, f"#{position}"
        )
        default = "" if p.default is p.empty else f"={_stable_repr(p.default)}"
        yield f"{where}({stars}{p.name}{default})" + ("" if stars else f" {place}")
        needed += [] if default or stars else [p.name]
    yield f"{where}() needs: {', '.join(needed) or 'nothing'}"


def _stable_repr(value):
    return str(value) if isinstance(value, enum.Enum) else repr(value)


def installation():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    yield f"entry-point group {GROUP}"
    for file in PACKAGE.rglob("*.py"):
        names = set(re.findall(r'"(ROLLWRIGHT_\w+|OPENPI_\w+)"', file.read_text()))
        yield from (f"variable {name}" for name in names - INTERNAL_VARIABLES)


def commands():
    root = typer.main.get_command(app)
    for name, command in {"rollwright": root, **root.commands}.items():
        where = f"command {name}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        hints = typing.get_type_hints(inspect.unwrap(command.callback))
        needed = []
        for p in command.params:
            spellings = [f"#{arguments.index(p)}"] if p in arguments else [*p.opts, *p.secondary_opts]
            kind = "switch" if getattr(p, "is_flag", False) else "value"
            kind += "s" if p.multiple or p.nargs == -1 else ""
            default = getattr(p.default, "value", p.default)
            shown = "" if p.required or default is None or kind == "switch" else f" = {str(default)!r}"
            for spelling in spellings:
                yield f"{where} {spelling} {kind}{shown}"
                yield from (f"{where} {spelling} {choice}" for choice in _choices(hints.get(p.name)))
            needed += spellings[:1] if p.required else []
        yield f"{where} needs: {', '.join(needed) or 'nothing'}"


def _choices(hint):
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    return [hint] if isinstance(hint, str) else [c for part in typing.get_args(hint) for c in _choices(part)]


def file_keys():
    experiment = experiment_schema()
    yield from (f"experiment {key}" for key in experiment["properties"])
    yield from (f"experiment runs.*.{key}" for key in experiment["$defs"]["RunSpec"]["properties"])
    for kind, model in {
        "run": RunSpec,
        "thresholds": TaskThresholds,
        "robot": RobotSpec,
        "tracker": TrackerSpec,
    }.items():
        schema = model.model_json_schema()
        yield from (f"{kind} {fact}" for fact in _keys("", schema, schema.get("$defs", {})))
    for name in ("prefetch", "reconnect_s"):  # beside RemoteEnv's arguments
        yield f"run .env.kwargs.{name} = {inspect.signature(RemoteSlot).parameters[name].default!r}"
    for name, driver in {"sim-arm": SimArm, "lerobot": LeRobotDriver}.items():
        yield from _function(f"robot .options<{name}>", driver.__init__)


def _keys(path, schema, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _keys(path, choice, definitions)
    elif keys := schema.get("properties"):
        if "const" in keys.get("type", {}):
            path += f"<{keys['type']['const']}>"
        if "algorithm" in schema.get("required", ()):  # PPO's keys were released without a tag
            path += f"<{keys['algorithm']['const']}>"
        yield f"{path or '.'} needs: {', '.join(sorted(schema.get('required', ()))) or 'nothing'}"
        for key, value in keys.items():
            yield from _keys(f"{path}.{key}", value, definitions)
            if "default" in value and not isinstance(value["default"], dict):  # a section's are its keys'
                yield f"{path}.{key} = {json.dumps(value['default'])}"
    elif "enum" in schema or "const" in schema:
        yield from (f"{path} takes {json.dumps(value)}" for value in schema.get("enum") or [schema["const"]])
    else:
        limits = sorted(f" {key}={value}" for key, value in schema.items() if re.match("min|max|excl", key))
        yield f"{path} takes {schema.get('type', 'anything')}{''.join(limits)}"
        for mark, inner in (("[]", schema.get("items")), (".*", schema.get("additionalProperties"))):
            if inner and isinstance(inner, dict):
                yield from _keys(path + mark, inner, definitions)


def protocol():
    """From the compiled form, which tests/robot/protocol/test_protocol.py holds to the .proto."""
    compiled = (PACKAGE / "robot/v1/robot.binpb").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    for service in file.service:
        for call in service.method:
            sends, gets = ("stream " * streams for streams in (call.client_streaming, call.server_streaming))
            name = f"{file.package}.{service.name}/{call.name}"
            yield f"proto {name}({sends}{call.input_type}) -> {gets}{call.output_type}"
    yield from _declarations("proto ", file.message_type, file.enum_type)


def _declarations(where, messages, enums):
    for choices in enums:
        yield from (f"{where}{choices.name}.{value.name} = {value.number}" for value in choices.value)
    for message in messages:
        yield f"{where}{message.name}"
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type)
            group = (
                f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            )
            repeated = "repeated " * (field.label == field.LABEL_REPEATED)
            yield f"{where}{message.name}.{field.name} = {field.number} {repeated}{kind}{group}"
        yield from _declarations(f"{where}{message.name}.", message.nested_type, message.enum_type)


if __name__ == "__main__":
    known = set(promised()) if PROMISED.exists() else set()
    new = [fact for fact in facts() if fact not in known]
    PROMISED.write_text("".join(f"{fact}\n" for fact in sorted({*known, *new})))
    print(*new, f"{len(new)} facts added to {PROMISED.name}", sep="\n")
