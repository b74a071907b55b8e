"""Trees of arrays, episodes and batches."""

from rollwright.data.batch import Batch
from rollwright.data.episode import Episode, split_episodes

__all__ = ["Batch", "Episode", "split_episodes"]
