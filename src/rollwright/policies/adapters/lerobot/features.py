"""An env's leaves as a policy's features, and its actions as the env's."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import describe
from rollwright.data.trees import Tree
from rollwright.datasets.columns import ActionColumn, ObservationColumns, tick_space
from rollwright.errors import UsageError
from rollwright.policies.adapters.host import misfit
from rollwright.policies.adapters.lerobot.folder import Feature, PolicyFolder
from rollwright.policies.adapters.lerobot.origin import read_origin
from rollwright.policies.fit import radians_for_degrees

Frame: TypeAlias = dict[str, np.ndarray]
"""One tick of one slot, by column. A camera is uint8 (H, W, 3), and the rest is float32."""
_LONE_LEAF = "observation"  # as in `train.data`
_SLACK = 0.1  # of an action's range: limits differ a little between arms
_log = logging.getLogger(__name__)


class Frames:
    """Leaves are named as in a recording. Those that the policy did not learn from are left out."""

    def __init__(self, folder: PolicyFolder, space: spaces.Space, columns: Mapping[str, str]) -> None:
        if not isinstance(space, spaces.Dict):
            columns = {"" if path == _LONE_LEAF else path: name for path, name in columns.items()}
        self._space, self._columns = space, ObservationColumns(space, columns)
        names, renamed = self._columns.names, folder.renamed
        chosen = [renamed.get(name, name) for name in columns.values()]
        for name in chosen:
            if chosen.count(name) > 1:
                raise UsageError(f"policy.columns gives {name} two leaves; join them with a connector")
        # Those of `columns` come last, so that they win over a leaf whose usual name they take.
        paths = {renamed.get(names[path], names[path]): path for path in [*names, *columns]}
        self._shapes: dict[str, tuple[int, ...]] = {}
        cameras = read_origin(folder.path).cameras
        for name, feature in folder.inputs.items():
            if (path := paths.get(name)) is None:
                column = next((old for old, new in renamed.items() if new == name), name)
                raise UsageError(
                    f"the policy needs {column}, of shape {feature.shape}, and the env gives only "
                    f"{', '.join(names.values())}; name its leaf with `columns: {{LEAF: {column}}}`\n"
                    f"  env: {describe(space)}"
                )
            if feature.type == "VISUAL":
                resizes = folder.config.resize_imgs_with_padding is not None
                self._add_camera(path, feature, cameras.get(names[path]), resizes)
            else:
                self._add_numbers(path, feature)

    def __call__(self, observations: Tree, row: int) -> Frame:
        """A copy, since an env may write its next observation into the same arrays."""
        columns, frame = self._columns, {}
        for path, leaf in zip(columns.layout.paths, columns.layout.flatten(observations), strict=True):
            if path in self._shapes:
                rows, camera = leaf[row : row + 1], columns.cameras.get(path)
                values = camera.to_rgb(rows).copy() if camera else rows.astype(np.float32)
                frame[columns.names[path]] = values.reshape(self._shapes[path])
        return frame

    def blank(self) -> Frame:
        return self(self._columns.layout.zeros(1), 0)

    def _add_numbers(self, path: str, feature: Feature) -> None:
        name = self._columns.names[path]
        shape = self._columns.layout.spaces[self._columns.layout.paths.index(path)].shape or (1,)
        if shape != feature.shape:
            raise misfit(f"{name} has the shape {shape} here", f"{name} {feature.shape}", self._space)
        self._shapes[path] = shape

    def _add_camera(
        self, path: str, feature: Feature, recorded: tuple[int, int] | None, resizes: bool
    ) -> None:
        """One that `resizes` may list its base model's size, so then only its dataset's is sure."""
        name, camera = self._columns.names[path], self._columns.cameras.get(path)
        sides = recorded if resizes and recorded else feature.shape[1:]
        wanted = f"{name} uint8{(*sides, 3)}"
        if camera is None:
            raise misfit(f"{name} must be a camera, one picture of 8 bits", wanted, self._space)
        if camera.sides != sides:
            problem = f"the pictures of {name} have another size than the policy's"
            if recorded or not resizes:
                raise misfit(f"{problem}; the resize connector can change it", wanted, self._space)
            _log.warning(f"{problem}, {camera.sides} for {sides}; it scales them itself")
        self._shapes[path] = (*camera.sides, 3)


def action_column(folder: PolicyFolder, space: spaces.Space, chunk: int | None) -> ActionColumn:
    """How the policy's rows become the env's action."""
    column, config = ActionColumn(tick_space(space, chunk)), folder.config
    floats = all(isinstance(leaf, spaces.Box) and leaf.low.dtype.kind == "f" for leaf in column.layout.spaces)
    if not floats or (column.size,) != folder.action.shape:
        raise misfit(
            "the policy doesn't fit the env's actions", f"floats {folder.action.shape} a tick", space
        )
    if (chunk or 1) > config.rows:
        raise UsageError(f"the policy predicts {config.rows} rows, and env.chunk asks for {chunk}")
    return column


def require_actions_in_range(folder: PolicyFolder, column: ActionColumn) -> None:
    """A folder states no units, but other units show in the mean of the actions that it learned."""
    if (mean := folder.action_statistics.get("mean")) is None or mean.shape != (column.size,):
        return
    low, high = np.hstack([[leaf.low.ravel(), leaf.high.ravel()] for leaf in column.layout.spaces])
    slack = np.nan_to_num(_SLACK * (high.astype(float) - low), posinf=0)
    for at in np.flatnonzero((mean < low - slack) | (mean > high + slack)):
        raise UsageError(
            f"the policy's action[{at}] averages {mean[at]:.4g}, and the env's goes from {low[at]:.4g} "
            f"to {high[at]:.4g}, so the units probably differ"
        )


def refuse_radians_for_degrees(folder: PolicyFolder, signature: Mapping[str, Any]) -> None:
    """They lie well within the bounds, and would send each joint to about 0."""
    ends = [folder.action_statistics.get(end, np.empty(0)) for end in ("min", "max")]
    if all(end.shape == folder.action.shape for end in ends):
        for at in np.flatnonzero(radians_for_degrees(np.array(ends), signature)):
            raise UsageError(
                f"the policy's action[{at}] goes from {ends[0][at]:.4g} to {ends[1][at]:.4g}, and the env's "
                "is in degrees, so the units probably differ"
            )
