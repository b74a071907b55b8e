"""The recorded episodes of one page, and which of them fit in it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollwright.errors import RollwrightError

if TYPE_CHECKING:
    from rollwright.report.viewer.recording import RecordedEpisode, Recording

PAGE_BYTES = 15_000_000
PAGE_PICTURES = 6_000  # that lie in tables: each must be decoded and encoded
_MARKUP_BYTES = 200  # around an episode's data, and for its button
_NOTE_BYTES = 100_000  # for what the page then says that it left out


class Library:
    """Opens each dataset once."""

    def __init__(self) -> None:
        self._opened: dict[Path, Recording | str] = {}

    def open(self, path: Path) -> Recording | str:
        """The dataset, or why it can't be read: that is no reason to do without the rest of a page."""
        if path not in self._opened:
            try:
                from rollwright.report.viewer.recording import Recording

                self._opened[path] = Recording(path, len(self._opened))
            except RollwrightError as error:  # also without the `data` extra
                self._opened[path] = str(error)
        return self._opened[path]


def embed(
    wanted: Iterable[RecordedEpisode], page: Path, used_bytes: int, to_json: Callable[[Any], str]
) -> dict[RecordedEpisode, str]:
    """The viewer's data for the first of `wanted`, as many as fit in a page that has `used_bytes` without."""
    waiting, room, pictures = deque(wanted), PAGE_BYTES - _NOTE_BYTES - used_bytes, PAGE_PICTURES
    embedded: dict[RecordedEpisode, str] = {}
    while waiting and room > 0:
        # Those that will likely fit are read together and in their files' order, as a file may hold many.
        batch: dict[RecordedEpisode, bool] = {}
        expected = 0
        while waiting and expected < room:
            episode = waiting.popleft()
            batch[episode] = with_pictures = episode.pictures <= pictures
            pictures -= episode.pictures * with_pictures
            expected += episode.expected_bytes
        in_order = sorted(batch, key=lambda episode: episode.place)
        made = {episode: to_json(episode.view(page, batch[episode])) for episode in in_order}
        for episode in batch:
            room -= len(made[episode]) + _MARKUP_BYTES
            if room >= 0:
                embedded[episode] = made[episode]
    return embedded
