"""Rewrites the files of a stored episode whose ending has been corrected. No row or frame moves."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.datasets import folder as files
from rollwright.datasets.features import Feature
from rollwright.datasets.folder import Folder, fill
from rollwright.datasets.statistics import as_matrix, episode_stats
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
    data, episodes = _columns(folder, data_file), _columns(folder, episodes_file)
    row, matrices = np.flatnonzero(data["episode_index"].to_numpy() == index)[-1], {}
    for feature, value in last_row:
        column = to_numpy(data[feature.name], feature, data_file).copy()
        column[row] = value
        data[feature.name], matrices[feature.name] = to_arrow(column, feature), as_matrix(column, feature)
    for name, stats in episode_stats(matrices, episodes["length"].to_numpy()).items():
        episodes |= {f"stats/{name}/{key}": nested(rows) for key, rows in stats.items()}
    lines = [
        line | {"facts": {**line["facts"], **facts}} if line["episode_index"] == index else line
        for line in folder.json_lines(own_file)
    ]
    write_whole(folder.root / own_file, "".join(json.dumps(line) + "\n" for line in lines))
    write_whole(folder.root / data_file, parquet_bytes(data))
    write_whole(folder.root / episodes_file, parquet_bytes(episodes))


def _columns(folder: Folder, file: str) -> dict[str, Any]:
    table = read_table(folder, file)
    return dict(zip(table.column_names, table.columns, strict=True))
