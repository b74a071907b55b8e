"""A model behind an OpenAI-style chat endpoint, such as vLLM's."""

from __future__ import annotations

import base64
import json
import logging
import os
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.vlm.backend import Backend, ModelError
from rollwright.vlm.pictures import png
from rollwright.vlm.prompts import ANSWER, CLAIM, fill

KEY_VARIABLE = "ROLLWRIGHT_VLM_KEY"
MAX_REPLY_BYTES = 64 << 20
TOP_TOKENS = 20  # vLLM's default limit
_NO_VALUE = -9999.0  # what vLLM writes for minus infinity
_SAME_SCORE = 0.3  # two passes in bfloat16 can differ this much
_log = logging.getLogger(__name__)


class _Refused(ModelError):
    """The server answered, with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ServerBackend(Backend):
    """Sends the frames as PNG images.

    There are three ways to ask for the answer's log-probability; `prepare` picks the best that works.
    `logprob_token_ids` is exact and lets the server reuse its cached prefix. `prompt_logprobs` is exact, and
    tells the token's id. A list of the likeliest next tokens may miss the answer, which is then an error.
    """

    def __init__(self, url: str, model: str | None, timeout_s: float) -> None:
        require("PIL.Image", "vlm")
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        if not urlsplit(self._url).path:
            self._url += "/v1"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} may hold only printable ASCII")
        # No other handler, so that neither a proxy nor a redirect gets the frames or the key.
        self._http = urllib.request.OpenerDirector()
        self._http.add_handler(urllib.request.HTTPHandler())
        self._http.add_handler(urllib.request.HTTPSHandler())
        self._model, self._context = self._find_model(model, timeout_s)
        self._frame_tokens: int | None = None
        self._force_in_prompt = True
        self._token = ANSWER
        self._token_id: int | None = None

    def prepare(self, shape: tuple[int, ...], timeout_s: float) -> None:
        image = _image(np.full(shape, 128, np.uint8))
        text = fill(CLAIM, "stand still")
        reply = self._ask_in_prompt([image, image], text, timeout_s)
        if reply.get("prompt_logprobs") is None:
            self._force_in_prompt = False
            _log.warning(
                "%s gives no prompt_logprobs, so a score is known only while %r is among the %d likeliest "
                "tokens, and is comparable only if the server honours continue_final_message",
                *(self._url, ANSWER, TOP_TOKENS),
            )
        else:
            self._try_token_id(reply, [image, image], text, timeout_s)
        if self._context is not None:
            shorter = self._ask_in_prompt([image], text, timeout_s)
            with self._reading():
                self._frame_tokens = reply["usage"]["prompt_tokens"] - shorter["usage"]["prompt_tokens"]

    def capacity(self, text: str) -> int | None:
        if self._context is None or not self._frame_tokens:
            return None
        # A token is at least a byte; the rest is for the chat template.
        return (self._context - len(text.encode(errors="replace")) - 128) // self._frame_tokens

    def score_prompt(self, count: int, text: str) -> str:
        return text + ANSWER if self._force_in_prompt else text

    def score(self, frames: Sequence[np.ndarray], text: str, memo: dict[str, Any], timeout_s: float) -> float:
        known = memo.get("images", {})  # by id; an entry holds its frame, so that the id stays taken
        memo["images"] = images = {id(f): known.get(id(f)) or (f, _image(f)) for f in frames}
        parts = [images[id(frame)][1] for frame in frames]
        if self._force_in_prompt:
            return self._read_prompt(self._ask_in_prompt(parts, text, timeout_s))[2]
        return self._next_token(parts, text, timeout_s)

    def plan(self, frame: np.ndarray, text: str, max_length: int, timeout_s: float) -> str:
        reply = self._chat([_image(frame)], text, timeout_s, max_tokens=max_length)
        with self._reading():
            choice = reply["choices"][0]
            content = (choice["message"]["content"] or "").strip()
            return content.ljust(max_length + 1, "…") if choice.get("finish_reason") == "length" else content

    def _find_model(self, name: str | None, timeout_s: float) -> tuple[str | None, int | None]:
        try:
            listing = self._request("/models", None, timeout_s)
        except _Refused as error:
            if error.status not in (404, 405, 501):
                raise
            return name, None
        with self._reading():
            contexts = {model["id"]: model.get("max_model_len") for model in listing["data"]}
        if name is None and len(contexts) != 1:
            raise UsageError(f"{self._url} serves {list(contexts)}; name one with `model`")
        name = name or next(iter(contexts))
        return name, contexts[name] if type(contexts.get(name)) is int else None

    def _try_token_id(self, reply: dict[str, Any], images: list[dict], text: str, timeout_s: float) -> None:
        self._token_id, self._token, score = self._read_prompt(reply)
        try:
            # A server that ignores the id lists only its likeliest token, which may happen to be the answer.
            other = self._token_id - 1 if self._token_id else 1
            listed = self._listed(
                images, text, timeout_s, logprob_token_ids=[self._token_id, other], top_logprobs=1
            )
        except ModelError as error:
            _log.info("scoring through prompt_logprobs, as logprob_token_ids failed: %s", error)
            return
        self._force_in_prompt = (
            len(listed) < 2 or abs(listed.get(self._token, _NO_VALUE) - score) > _SAME_SCORE
        )

    def _ask_in_prompt(self, images: list[dict], text: str, timeout_s: float) -> dict[str, Any]:
        return self._open_turn(images, text + ANSWER, timeout_s, prompt_logprobs=0)

    def _read_prompt(self, reply: dict[str, Any]) -> tuple[int, str, float]:
        """The id, text and log-probability of the prompt's last token, which is listed first."""
        with self._reading():
            token_id, entry = next(iter(reply["prompt_logprobs"][-1].items()))
            if entry["decoded_token"].lstrip(" Ġ▁") != ANSWER.strip():
                raise ModelError(
                    f"the prompt ends in the token {entry['decoded_token']!r}, not {ANSWER!r}: {self._url} "
                    "ignores continue_final_message, or its model splits that word"
                )
            return int(token_id), entry["decoded_token"], _log_probability(entry["logprob"])

    def _next_token(self, images: list[dict], text: str, timeout_s: float) -> float:
        ids: dict[str, Any] = {} if self._token_id is None else {"logprob_token_ids": [self._token_id]}
        listed = self._listed(images, text, timeout_s, top_logprobs=1 if ids else TOP_TOKENS, **ids)
        if self._token not in listed:
            raise ModelError(f"{ANSWER!r} is not among the {len(listed)} next tokens that {self._url} listed")
        return _log_probability(listed[self._token])

    def _listed(self, images: list[dict], text: str, timeout_s: float, **options: Any) -> dict[str, float]:
        reply = self._open_turn(images, text, timeout_s, logprobs=True, **options)
        with self._reading():
            entries = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            return {entry["token"]: float(entry["logprob"]) for entry in entries}

    def _open_turn(self, images: list[dict], text: str, timeout_s: float, **options: Any) -> dict[str, Any]:
        options |= {"continue_final_message": True, "add_generation_prompt": False}
        return self._chat(images, text, timeout_s, max_tokens=1, **options)

    def _chat(self, images: list[dict], text: str, timeout_s: float, **options: Any) -> dict[str, Any]:
        message = {"role": "user", "content": [*images, {"type": "text", "text": text}]}
        model = {} if self._model is None else {"model": self._model}
        return self._request(
            "/chat/completions", {**model, "messages": [message], "temperature": 0, **options}, timeout_s
        )

    def _request(self, path: str, body: dict[str, Any] | None, timeout_s: float) -> dict[str, Any]:
        url, data = self._url + path, None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            with self._http.open(urllib.request.Request(url, data, headers), timeout=timeout_s) as response:
                content = response.read(MAX_REPLY_BYTES + 1)
        except (OSError, ValueError, HTTPException) as error:
            raise ModelError(f"no reply from {url}: {getattr(error, 'reason', error)}") from error
        if len(content) > MAX_REPLY_BYTES:
            raise ModelError(f"the reply from {url} is over {MAX_REPLY_BYTES >> 20} MiB")
        if response.status != 200:
            hint = f"; the key is read from {KEY_VARIABLE}" if response.status in (401, 403) else ""
            detail = content[:500].decode(errors="replace").strip()
            raise _Refused(f"{url} answered {response.status}: {detail}{hint}", response.status)
        with self._reading():
            return dict(json.loads(content))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, StopIteration, RecursionError) as error:
            raise ModelError(
                f"the reply from {self._url} is not of the expected form: {error!r:.200}"
            ) from error


def _image(frame: np.ndarray) -> dict[str, Any]:
    url = "data:image/png;base64," + base64.b64encode(png(frame)).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def _log_probability(value: Any) -> float:
    if type(value) not in (int, float) or not _NO_VALUE < value <= 1e-3:
        raise ModelError(f"the server gave {value!r:.50} for a log-probability")
    return float(value)
