"""Rewrites the files of a stored episode whose ending has been corrected. No row or frame moves."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.datasets import folder as files
from rollwright.datasets.features import Feature
from rollwright.datasets.folder import Folder, fill
from rollwright.datasets.statistics import episode_stats
from rollwright.datasets.tables import nested, parquet_bytes, read_table, to_arrow, to_numpy
from rollwright.files import write_whole


def amend_files(
    folder: Folder,
    numbers: Mapping[str, int],
    index: int,
    last_row: Sequence[tuple[Feature, Any]],
    facts: Mapping[str, Any],
) -> None:
    """`numbers` are those of the episode's files."""
    data_file, episodes_file, own_file = (
        fill(template, **numbers) for template in (files.DATA, files.EPISODES, files.OWN_EPISODES)
    )
    data, episodes = read_table(folder, data_file), read_table(folder, episodes_file)
    row, columns = np.flatnonzero(data["episode_index"].to_numpy() == index)[-1], {}
    for feature, value in last_row:
        columns[feature.name] = column = to_numpy(data[feature.name], feature, data_file).copy()
        column[row] = value
        data = _with_column(data, feature.name, to_arrow(column, feature))
    features = {feature.name: feature for feature, _ in last_row}
    for name, stats in episode_stats(columns, features, episodes["length"].to_numpy()).items():
        for key, rows in stats.items():
            episodes = _with_column(episodes, f"stats/{name}/{key}", nested(rows))
    lines = [
        line | {"facts": {**line["facts"], **facts}} if line["episode_index"] == index else line
        for line in folder.json_lines(own_file)
    ]
    write_whole(folder.root / own_file, "".join(json.dumps(line) + "\n" for line in lines))
    write_whole(folder.root / data_file, parquet_bytes(data))
    write_whole(folder.root / episodes_file, parquet_bytes(episodes))


def _with_column(table: Any, name: str, column: Any) -> Any:
    return table.set_column(table.column_names.index(name), name, column)
