"""Parquet files, as numpy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollwright.datasets.features import Feature
from rollwright.datasets.folder import DatasetError, Folder
from rollwright.imports import require

pa = require("pyarrow", "data")
pq = require("pyarrow.parquet", "data")
pa.array([0])  # the first array imports pandas, if it is there: do that now, and not beside a running robot

MAX_VALUES = 1 << 30  # in the columns that are read from one file at once
_GROUP_BYTES = 1 << 20  # Parquet takes many times the room of a row group while it codes one


def read_table(folder: Folder, name: str, wanted: Callable[[str], bool] = lambda _: True) -> Any:
    """The file's wanted columns."""
    with folder.reading(name, pa.ArrowException) as path, pq.ParquetFile(path) as file:
        columns = list(filter(wanted, file.schema_arrow.names))
        if len(chosen := set(columns)) < len(columns):
            raise ValueError("two columns have the same name")
        leaves = [leaf for leaf, (column, *_) in enumerate(file.reader.column_paths) if column in chosen]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.column(leaf).num_values for group in groups for leaf in leaves) > MAX_VALUES:
            raise DatasetError("too large", f"{name} holds more than {MAX_VALUES:,} values to read at once")
        # A row group at a time: decoding takes many times the room of its result.
        parts = [file.read_row_group(n, columns, use_threads=False) for n in range(file.num_row_groups)]
        return pa.concat_tables(parts) if parts else file.read(columns)


def to_numpy(column: Any, feature: Feature, file: str) -> np.ndarray:
    """(rows, *feature.row_shape). A missing float is NaN. What is no number comes as Python objects."""
    rows = len(column)
    if not feature.is_number:
        return np.fromiter(column.to_pylist(), object, rows)

    def wrong(what: str) -> DatasetError:
        expected = f"{feature.dtype}{list(feature.shape)}"
        return DatasetError("wrong column", f"{feature.name} in {file} {what}, where {expected} is declared")

    values = column.combine_chunks()
    if isinstance(values, pa.ExtensionArray):  # Hugging Face's Array2D, once its library is imported
        values = values.storage
    while hasattr(values.type, "value_field"):
        lengths = values.value_lengths()
        if values.null_count or len(lengths.unique()) > 1:
            raise wrong("has missing rows or rows of several lengths")
        values = values.flatten()
    if len(values) != rows * feature.size:
        raise wrong(f"has {len(values) / max(rows, 1):g} values in a row")
    if values.null_count and not pa.types.is_floating(values.type):
        raise wrong("has missing values")
    array = values.to_numpy(zero_copy_only=False)
    if array.dtype.kind not in "biuf":
        raise wrong(f"holds {values.type}")
    with np.errstate(invalid="ignore", over="ignore"):
        declared = array.astype(feature.dtype, copy=False)
    if declared.dtype.kind != "f" and declared is not array and not np.array_equal(declared, array):
        raise wrong(f"holds {values.type} values that don't fit")
    return declared.reshape(rows, *feature.row_shape)


def nested(array: np.ndarray, *, fixed: bool = False) -> Any:
    """An Arrow column with a level of lists for each axis after the first."""
    column = pa.array(array.reshape(-1))
    for size in reversed(array.shape[1:]):
        if fixed:
            column = pa.FixedSizeListArray.from_arrays(column, size)
        else:
            column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


def to_arrow(array: np.ndarray, feature: Feature) -> Any:
    """The column in the type that LeRobot expects for that shape."""
    if not feature.is_number:
        return pa.array(array, pa.string())
    return nested(array.reshape(-1) if feature.shape == (1,) else array, fixed=len(feature.shape) == 1)


def frame_table(columns: Mapping[str, np.ndarray], features: Mapping[str, Feature]) -> Any:
    """The table of all features but the cameras."""
    return pa.table({name: to_arrow(columns[name], f) for name, f in features.items() if not f.is_camera})


def parquet_bytes(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    # Dictionaries and statistics would take most of the time, and help only a search by episode.
    searched = [name for name in table.column_names if name in ("episode_index", "task_index")]
    widest = max(column.nbytes for column in table.columns)
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, _GROUP_BYTES * len(table) // max(widest, _GROUP_BYTES)),
        compression="snappy",
        use_dictionary=searched,
        write_statistics=searched,
    )
    return sink.getvalue().to_pybytes()
