"""Scores through an OpenAI-style chat endpoint that can leave a turn open, such as vLLM's.

It is tested against a stand-in, and checked against the source of vLLM 0.36.0. Let the server take enough
images, as with `--limit-mm-per-prompt '{"image": 256}'`, or clips are thinned to its limit.
"""

from __future__ import annotations

import logging
from typing import Any

from rollwright.errors import UsageError
from rollwright.vlm.backend import ModelError
from rollwright.vlm.endpoint import Refused
from rollwright.vlm.prompts import ANSWER
from rollwright.vlm.server import NO_VALUE, TRIAL_TEXT, ServerBackend, log_probability

TOP_TOKENS = 20  # vLLM's default limit
_SAME_SCORE = 0.3  # two passes in bfloat16 can differ this much
_log = logging.getLogger(__name__)


class ChatBackend(ServerBackend):
    """There are three ways to ask for the answer's log-probability; `prepare` picks the best that works.

    `logprob_token_ids` is exact and lets the server reuse its cached prefix. `prompt_logprobs` is exact, and
    tells the token's id. A list of the likeliest next tokens may miss the answer, which is then an error.
    """

    _force_in_prompt = True
    _token = ANSWER
    _token_id: int | None = None

    def score_prompt(self, count: int, text: str) -> str:
        return text + ANSWER if self._force_in_prompt else text

    def _try_out(self, timeout_s: float) -> int:
        images = [self._blank] * 2
        try:
            reply = self._ask_in_prompt(images, TRIAL_TEXT, timeout_s)
        except Refused as error:
            if "continu" in str(error):  # vLLM's for Qwen4, among others
                raise self._closes_turns(f"refuses continue_final_message for this model ({error})") from None
            raise
        if reply.get("prompt_logprobs") is None:
            self._force_in_prompt = False
            self._require_open_turn(reply, images, timeout_s)
            _log.warning(
                "%s gives no prompt_logprobs, so a score is known only while %r is among the top %d tokens",
                *(self._endpoint.url, ANSWER, TOP_TOKENS),
            )
        else:
            self._try_token_id(reply, images, timeout_s)
        if self._context is None:
            return 0
        return self._tokens(reply) - self._tokens(self._ask_in_prompt(images[:1], TRIAL_TEXT, timeout_s))

    def _score(self, images: list[str], text: str, timeout_s: float) -> float:
        if self._force_in_prompt:
            return self._read_prompt(self._ask_in_prompt(images, text, timeout_s))[2]
        ids: dict[str, Any] = {} if self._token_id is None else {"logprob_token_ids": [self._token_id]}
        listed = self._listed(images, text, timeout_s, top_logprobs=1 if ids else TOP_TOKENS, **ids)
        if self._token not in listed:
            raise ModelError(
                f"{ANSWER!r} is not among the {len(listed)} next tokens that {self._endpoint.url} listed"
            )
        return log_probability(listed[self._token])

    def _require_open_turn(self, reply: dict[str, Any], images: list[str], timeout_s: float) -> None:
        """Ending a turn takes a token or more, so an open one is shorter."""
        if not reply.get("usage"):
            _log.warning(
                "%s counts no tokens, so nothing shows that it leaves the turn open", self._endpoint.url
            )
            return
        closed = self._chat(images, TRIAL_TEXT + ANSWER, timeout_s, max_tokens=1, add_generation_prompt=False)
        if self._tokens(reply) >= self._tokens(closed):
            raise self._closes_turns("ignores continue_final_message")

    def _closes_turns(self, problem: str) -> UsageError:
        return UsageError(
            f"{self._endpoint.url} can't score: it {problem}. A score is read inside the user's turn, which "
            "must stay open; use another model or server, or name llama.cpp's own address and not a proxy's"
        )

    def _tokens(self, reply: dict[str, Any]) -> int:
        with self._endpoint.reading():
            return int(reply["usage"]["prompt_tokens"])

    def _try_token_id(self, reply: dict[str, Any], images: list[str], timeout_s: float) -> None:
        self._token_id, self._token, score = self._read_prompt(reply)
        try:
            # A server that ignores the id lists only its likeliest token, which may happen to be the answer.
            ids = [self._token_id, self._token_id - 1 if self._token_id else 1]
            listed = self._listed(images, TRIAL_TEXT, timeout_s, logprob_token_ids=ids, top_logprobs=1)
        except ModelError as error:
            _log.info("scoring through prompt_logprobs, as logprob_token_ids failed: %s", error)
            return
        self._force_in_prompt = (
            len(listed) < 2 or abs(listed.get(self._token, NO_VALUE) - score) > _SAME_SCORE
        )

    def _ask_in_prompt(self, images: list[str], text: str, timeout_s: float) -> dict[str, Any]:
        return self._open_turn(images, text + ANSWER, timeout_s, prompt_logprobs=0)

    def _read_prompt(self, reply: dict[str, Any]) -> tuple[int, str, float]:
        """The id, text and log-probability of the prompt's last token, which is listed first."""
        with self._endpoint.reading():
            token_id, entry = next(iter(reply["prompt_logprobs"][-1].items()))
            if entry["decoded_token"].lstrip(" Ġ▁") != ANSWER.strip():
                raise ModelError(
                    f"the prompt ends in the token {entry['decoded_token']!r}, not {ANSWER!r}: "
                    f"{self._endpoint.url} ignores continue_final_message, or its model splits that word"
                )
            return int(token_id), entry["decoded_token"], log_probability(entry["logprob"])

    def _listed(self, images: list[str], text: str, timeout_s: float, **options: Any) -> dict[str, float]:
        reply = self._open_turn(images, text, timeout_s, logprobs=True, **options)
        with self._endpoint.reading():
            entries = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            return {entry["token"]: float(entry["logprob"]) for entry in entries}

    def _open_turn(self, images: list[str], text: str, timeout_s: float, **options: Any) -> dict[str, Any]:
        options |= {"continue_final_message": True, "add_generation_prompt": False}
        return self._chat(images, text, timeout_s, max_tokens=1, **options)
