"""Read and write TensorBoard event files."""

from rollwright.events.reader import Series, read_scalars
from rollwright.events.records import DamagedLogError

__all__ = ["DamagedLogError", "Series", "read_scalars"]
