"""The first frames of scenes that several episodes share. On disk, since a trial can span a night."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
from pathlib import Path

import numpy as np

from rollwright.errors import RollwrightError
from rollwright.files import FORMAT_VERSION, write_whole
from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.safety.messages import Log, SharedScene
from rollwright.robot.server.state_folder import state_folder

MAX_SCENES = 500  # the oldest are forgotten
_QUALITY = 80


class Scenes:
    """A file that can't be read or written costs the picture, with a warning, and never the episode."""

    def __init__(self, codec: ObservationCodec, note: Log) -> None:
        self._codec, self._note = codec, note
        self._folder = state_folder() / "scenes"

    def find(self, name: str) -> SharedScene:
        try:
            stored = json.loads(self._path(name).read_bytes())
            pictures = [(path, base64.b64decode(jpeg)) for path, jpeg in stored["pictures"].items()]
            return SharedScene(str(stored["episode"]), tuple(pictures))
        except FileNotFoundError:
            pass  # this is its first episode
        except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
            self._note(
                "warning", message=f"this scene's first picture is lost, so set it from memory: {error}"
            )
        return SharedScene()

    def keep(self, name: str, episode: str, leaves: list[np.ndarray]) -> None:
        codec = self._codec
        jpegs = codec.encode(leaves, codec.cameras, _QUALITY)
        pictures = {codec.layout.paths[at]: base64.b64encode(jpegs[at]).decode() for at in codec.cameras}
        record = {"format_version": FORMAT_VERSION, "episode": episode, "pictures": pictures}
        try:
            write_whole(self._path(name), json.dumps(record))
        except RollwrightError as error:
            self._note("warning", message=f"this scene's first picture was not kept: {error}")
        with contextlib.suppress(FileNotFoundError):  # another robot's server got there first
            by_age = sorted(self._folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-MAX_SCENES]:
                path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"
