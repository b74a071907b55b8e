"""Read, write and check LeRobot datasets, with pyarrow and PyAV alone."""

from typing import TYPE_CHECKING

from rollwright.lazy import on_first_use

if TYPE_CHECKING:
    from rollwright.datasets.reader import Dataset
    from rollwright.datasets.writer import DatasetWriter

__all__ = ["Dataset", "DatasetWriter"]
__getattr__ = on_first_use(__name__, Dataset="reader", DatasetWriter="writer")
