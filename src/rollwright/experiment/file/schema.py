"""The JSON Schema with which editors complete and check an experiment file.

After changing a key, run `python -m rollwright.experiment.file.schema` to update the published file.
"""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from rollwright.experiment.file.names import NAME_PATTERN
from rollwright.experiment.file.plan import ExperimentFile
from rollwright.experiment.file.spec import RunSpec
from rollwright.experiment.file.starter import SCHEMA_FILE
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.files import write_json
from rollwright.trials.spec import TrialsSpec

_SWEEP = {
    "description": "Makes one run for each point. A grid maps dotted keys to lists of values; "
    "a list names its points one by one.",
    "anyOf": [
        {"type": "object", "additionalProperties": {"type": ["array", "object"], "minItems": 1}},
        {"type": "array", "items": {"type": "object"}, "minItems": 1},
        {"type": "null"},
    ],
}
_TRACKER = [{"enum": ["wandb", "mlflow"]}, {"$ref": "#/$defs/TrackerSpec"}]


class _Partial(GenerateJsonSchema):
    """No key of a run is required, as any may come from `shared`, a sweep or an override."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}  # without `type`, several fit


def experiment_schema() -> dict[str, Any]:
    run = RunSpec.model_json_schema(schema_generator=_Partial)
    definitions = run.pop("$defs")
    run["properties"]["sweep"] = _SWEEP
    one_run = {"anyOf": [{"$ref": "#/$defs/RunSpec"}, {"type": "null"}]}
    name = {"type": "string", "pattern": NAME_PATTERN}
    keys: dict[str, Any] = {
        "name": name,
        "shared": one_run,
        "runs": {
            "type": "object",
            "minProperties": 1,
            "propertyNames": name,
            "additionalProperties": one_run,
        },
        "trials": {"anyOf": [{"$ref": "#/$defs/TrialsSpec"}, {"type": "null"}]},
        "trackers": {"anyOf": [*_TRACKER, {"type": "array", "items": {"anyOf": _TRACKER}}, {"type": "null"}]},
    }
    definitions["TrackerSpec"] = TrackerSpec.model_json_schema(schema_generator=_Partial)
    definitions["TrialsSpec"] = TrialsSpec.model_json_schema(schema_generator=_Partial)
    fields = ExperimentFile.model_fields
    return {
        "$schema": _Partial.schema_dialect,
        "title": "Rollwright experiment",
        "type": "object",
        "properties": {key: {"description": fields[key].description, **keys[key]} for key in fields},
        "required": ["runs"],
        "additionalProperties": False,
        "$defs": {"RunSpec": run, **definitions},
    }


if __name__ == "__main__":
    write_json(SCHEMA_FILE, experiment_schema())
