"""MLflow."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rollwright.experiment.trackers.interface import Report, Summary, TrackedRun
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.imports import require

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # its own take minutes, and the follower tries again anyway
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_STATUSES = {"completed": "FINISHED", "interrupted": "KILLED"}
_MOST_NAME, _MOST_VALUE = 240, 5_000  # characters


class MlflowTracker:
    def __init__(self, spec: TrackerSpec) -> None:
        os.environ.update(_DEFAULTS | dict(os.environ))
        self._mlflow, self._spec = require("mlflow", "mlflow"), spec

    def connect(self, run: TrackedRun, known_id: str | None, last_step: int) -> _Connection:
        client, entities = self._mlflow.MlflowClient(self._spec.uri), self._mlflow.entities
        stored = self._stored(client, known_id) if known_id else None
        if stored:
            client.update_run(known_id, status="RUNNING")
        else:
            name = self._spec.project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.experiment
            stored = client.create_run(self._experiment_id(client, name), run_name=run.key)
        before, params = stored.data.params, dict(_params(run.config))
        # A param can't change, but a resume may bring more steps or another gate.
        changed = {key: value for key, value in params.items() if before.get(key, value) != value}
        client.log_batch(
            stored.info.run_id,
            params=[entities.Param(key, value) for key, value in params.items() if key not in before],
            tags=[entities.RunTag(f"resumed.{key}", value) for key, value in changed.items()],
        )
        return _Connection(client, entities, stored.info.run_id)

    def _stored(self, client: Any, run_id: str) -> Any:
        """None if it was deleted, or is in another store."""
        try:
            stored = client.get_run(run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return stored if stored.info.lifecycle_stage == "active" else None

    def _experiment_id(self, client: Any, name: str) -> str:
        if client.get_experiment_by_name(name) is None:
            try:
                return client.create_experiment(name)
            except self._mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another command was quicker
                    raise
        return client.get_experiment_by_name(name).experiment_id


class _Connection:
    reports_at_once = 50

    def __init__(self, client: Any, entities: Any, run_id: str) -> None:
        self._client, self._entities, self.id = client, entities, run_id

    def log(self, reports: Sequence[Report]) -> None:
        metrics = [
            self._entities.Metric(_name(tag), value, int(report.wall_time * 1000), report.step)
            for report in reports
            for tag, value in report.values.items()
        ]
        self._client.log_batch(self.id, metrics)

    def end(self, summary: Summary) -> None:
        texts = {name: value for name, value in summary.items() if isinstance(value, str)}
        numbers = {name: value for name, value in summary.items() if not isinstance(value, str)}
        self.log([Report(0, time.time(), numbers)])  # at one step, so that the latest ending is what shows
        tags = [self._entities.RunTag(name, text[:_MOST_VALUE]) for name, text in texts.items()]
        self._client.log_batch(self.id, tags=tags)
        self._client.set_terminated(self.id, _STATUSES.get(texts["status"], "FAILED"))


def _params(config: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _params(value, f"{above}{key}.")
        else:
            yield _name(above + key), (value if isinstance(value, str) else json.dumps(value))[:_MOST_VALUE]


def _name(name: str) -> str:
    """MLflow takes few signs, and only what is a plain relative path."""
    parts = re.sub(r"[^\w.\- :/]", "_", name)[:_MOST_NAME].split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)
