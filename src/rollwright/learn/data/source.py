"""One dataset of `train.data`, and what it says of the env that it was recorded on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import tree_space
from rollwright.data.space_json import space_from_json
from rollwright.datasets.columns import ACTION, STATE, SUCCESS
from rollwright.errors import UsageError, did_you_mean
from rollwright.learn.data.spec import DataSpec
from rollwright.results.folder import is_void

if TYPE_CHECKING:
    from rollwright.datasets.reader import DatasetEpisode

LONE_LEAF = "observation"
"""What `columns` calls an observation that is one array."""


class DataSource:
    """Only its metadata is read until you ask."""

    def __init__(self, spec: DataSpec, path: Path) -> None:
        from rollwright.datasets.reader import Dataset  # it needs the extra `data`

        self.spec = spec
        self.name = f"the recording of {spec.run}" if spec.run else f"the dataset {spec.path}"
        self.dataset = Dataset(path / "dataset" if (path / "dataset" / "meta").is_dir() else path)
        self.action_column = spec.columns.get("action", ACTION)

    def episodes(self) -> list[DatasetEpisode]:
        """Those that the entry chooses, without any that their operator took back."""
        wanted, episodes = self.spec.episodes, list(self.dataset)
        if isinstance(wanted, list):
            by_index = {episode.index: episode for episode in episodes}
            if missing := [index for index in wanted if index not in by_index]:
                raise UsageError(f"{self.name} has {len(episodes)} episodes, and none numbered {missing[0]}")
            episodes = [by_index[index] for index in wanted]
        elif isinstance(wanted, int):
            episodes = [episode for episode in episodes if len(episode) and not _is_withdrawn(episode)]
            if wanted > len(episodes):
                raise UsageError(f"{self.name} has {len(episodes)} episodes, and {wanted} are asked for")
            episodes = episodes[:wanted]
        elif wanted != "all":
            if SUCCESS not in self.dataset.features:
                raise UsageError(f"{self.name} has no column {SUCCESS} to tell which episodes are {wanted}")
            episodes = [e for e in episodes if self.flags(e, SUCCESS).any() == (wanted == "successful")]
        episodes = [episode for episode in episodes if not _is_withdrawn(episode)]
        if not any(episodes):
            raise UsageError(f"{self.name} has no {'' if wanted == 'all' else f'{wanted} '}episodes")
        return [episode for episode in episodes if len(episode)]

    def feature(self, column: str) -> dict[str, Any]:
        features = self.dataset.features
        if column not in features:
            raise UsageError(f"{self.name} has no column {column}{did_you_mean(column, features)}")
        return features[column]

    def finite_column(self, episode: DatasetEpisode, column: str, gaps: bool = False) -> np.ndarray:
        """With `gaps`, a NaN may stand for a value that is not known."""
        rows, fault = episode[column], "an infinity" if gaps else "a NaN or an infinity"
        sound = ~np.isinf(rows) if gaps else np.isfinite(rows)
        if not (finite := sound.reshape(len(rows), -1).all(1)).all():
            raise UsageError(
                f"episode {episode.index} of {self.name} has {fault} in {column}, at row "
                f"{finite.argmin()}; leave it out with `episodes`"
            )
        return rows

    def flags(self, episode: DatasetEpisode, column: str) -> np.ndarray:
        """(T,) bools. Some datasets store flags as floats, where a missing one would read as set."""
        return self.finite_column(episode, column).astype(bool).ravel()

    def signature(self) -> dict[str, Any]:
        """What is known of `joint_names`, `units` and `control_hz`, as an env would give them."""
        facts = self.dataset.facts
        if "action_space" in facts:
            return {key: facts[key] for key in ("joint_names", "units", "control_hz") if facts.get(key)}
        names = joint_names(self.feature(self.action_column))
        return {"control_hz": self.dataset.fps, **({"joint_names": names} if names else {})}

    def action_space(self) -> spaces.Space | None:
        """One tick's. Only our own recordings state it."""
        stored = self.dataset.facts.get("action_space")
        return space_from_json(stored) if stored and self.action_column == ACTION else None

    def action_span(self) -> np.ndarray:
        """(2, A): the least and the most of the chosen episodes' actions."""
        self.feature(self.action_column)
        columns = (self.finite_column(episode, self.action_column) for episode in self.episodes())
        spans = np.array([(rows.min(0).ravel(), rows.max(0).ravel()) for rows in columns], float)
        return np.array([spans[:, 0].min(0), spans[:, 1].max(0)])

    def observation_space(self) -> spaces.Space:
        """The leaves that `columns` names, else those that were recorded."""
        columns = {path: name for path, name in self.spec.columns.items() if path != "action"}
        if not columns and "observation_space" in self.dataset.facts:
            return space_from_json(self.dataset.facts["observation_space"])
        columns = columns or self._usual_leaves()
        if columns.keys() == {LONE_LEAF}:
            return self._space(columns[LONE_LEAF])
        tree: dict[str, Any] = {}
        for path, name in columns.items():
            *parents, key = path.split("/")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            if not isinstance(node, dict) or key in node:
                raise UsageError(f"columns: {path!r} would lie inside another leaf, or hold one")
            node[key] = self._space(name)
        return tree_space(tree)

    def _usual_leaves(self) -> dict[str, str]:
        """Paths that the usual names of columns lead back to."""
        names = [
            name
            for name, feature in self.dataset.features.items()
            if name.startswith("observation.") and feature["dtype"] != "string"
        ]
        if not names:
            raise UsageError(f"{self.name} has no column `observation.*`; name its inputs under `columns`")
        if names == [STATE]:
            return {LONE_LEAF: STATE}
        return {name.removeprefix("observation.").replace("images.", "images/", 1): name for name in names}

    def _space(self, column: str) -> spaces.Space:
        feature = self.feature(column)
        if feature["dtype"] in ("video", "image"):
            return spaces.Box(0, 255, (*feature["shape"][:2], 3), np.uint8)
        return spaces.Box(-np.inf, np.inf, tuple(feature["shape"]), np.float32)


def _is_withdrawn(episode: DatasetEpisode) -> bool:
    """It was voided, or corrected to a kind that its run did not record."""
    facts = episode.facts
    return facts.get("withdrawn") is True or (isinstance(line := facts.get("line"), dict) and is_void(line))


def joint_names(feature: dict[str, Any]) -> list[str] | None:
    """LeRobot's robots call a joint's position `<joint>.pos`."""
    return [name.removesuffix(".pos") for name in feature["names"]] if feature["names"] else None
