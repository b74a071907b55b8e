"""`policy: {type: openpi}`: the keys of a policy that runs on an openpi server."""

from __future__ import annotations

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from rollwright.config.schema import Schema

KEY_VARIABLE = "OPENPI_API_KEY"

_Side = Annotated[int, Field(ge=1, le=8192)]


class OpenPiSpec(Schema):
    """A vision-language-action policy on an openpi server, for evaluation. Its `prompt` is the run's task."""

    type: Literal["openpi"]
    url: str
    """ws://HOST:PORT or wss://HOST. An API key is read from the variable OPENPI_API_KEY."""
    inputs: dict[str, str | list[str] | dict[str, str | list[str]]] | None = None
    """The server's key to the observation leaf that feeds it, or to leaves that are flattened and joined.

    One level of nesting is allowed. By default the observation is sent under its own keys.
    """
    image_size: _Side | tuple[_Side, _Side] | None = None
    """Cameras are resized to this side, or [height, width], and padded with black to keep their aspect."""
    rotate_180: bool | None = None
    """Turn cameras upside down before they are resized, as the LIBERO policies expect of LIBERO's own."""
    channels_first: bool = False
    """Send cameras as (C, H, W), as the ALOHA policies expect."""
    replan_steps: int | None = Field(default=None, ge=1)
    """Without `env.chunk`: the rows of a reply to play before asking again. By default all of them."""
    timeout_s: float = Field(default=30, gt=0, le=86_400)
    """The longest wait for one reply, reconnects included. Past it the run fails."""
    startup_timeout_s: float = Field(default=120, gt=0, le=86_400)
    """The longest wait for the server to come up and give its first reply, for which it compiles."""

    @field_validator("url")
    @classmethod
    def _is_websocket(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("ws", "wss") or not parts.hostname or parts.port == 0 or parts.fragment:
            raise ValueError("expected a WebSocket address, such as ws://127.0.0.1:8000")
        if parts.username is not None:
            raise ValueError(f"the url is stored with the results, so give the key in {KEY_VARIABLE} instead")
        return url
