"""Scores through llama.cpp's own routes. Its chat endpoint can't leave a user's turn open.

So a proxy must pass on /apply-template, /tokenize and /completion, and llama.cpp's own list of models. Builds
b8646 and b9222 were run.
"""

from __future__ import annotations

from typing import Any

from rollwright.errors import UsageError
from rollwright.vlm.backend import ModelError
from rollwright.vlm.endpoint import Refused
from rollwright.vlm.prompts import ANSWER
from rollwright.vlm.server import TRIAL_TEXT, ServerBackend, log_probability, user_turn

_FORCE = 1e4  # added to the answer's logit


class LlamaCppBackend(ServerBackend):
    """The server renders the turn, and we cut off what follows the text.

    It is then made to choose the answer, and reports that token's probability over the whole vocabulary,
    from before any bias or sampling.
    """

    _token_id = 0

    def _try_out(self, timeout_s: float) -> int:
        bare, answered = (self._tokenize(text, timeout_s) for text in ("So:", "So:" + ANSWER))
        if answered[:-1] != bare:
            raise UsageError(f"{self._endpoint.url} can't score: its model has no single token {ANSWER!r}")
        self._token_id = answered[-1]
        one, two = (self._complete([self._blank] * count, TRIAL_TEXT, timeout_s)[1] for count in (1, 2))
        return two - one

    def _score(self, images: list[str], text: str, timeout_s: float) -> float:
        return self._complete(images, text, timeout_s)[0]

    def _complete(self, images: list[str], text: str, timeout_s: float) -> tuple[float, int]:
        """The score, and the prompt's length in tokens."""
        prompt = {"prompt_string": self._open_turn(len(images), text, timeout_s), "multimodal_data": images}
        forcing = {"n_predict": 1, "temperature": 0, "logit_bias": [[self._token_id, _FORCE]]}
        reply = self._ask(
            "/completion", timeout_s, prompt=prompt, n_probs=1, post_sampling_probs=False, **forcing
        )
        with self._endpoint.reading():
            if reply["truncated"]:
                raise Refused(f"the prompt fills the context of {self._endpoint.url}", None)
            chosen = reply["completion_probabilities"][0]
            score, likeliest = log_probability(chosen["logprob"]), chosen["top_logprobs"][0]["logprob"]
            if chosen["id"] != self._token_id or score > likeliest:
                raise ModelError(f"{self._endpoint.url} did not give the probability of {ANSWER!r}")
            return score, int(reply["tokens_evaluated"])

    def _open_turn(self, count: int, text: str, timeout_s: float) -> str:
        reply = self._ask(
            "/apply-template", timeout_s, messages=user_turn([self._blank] * count, text + ANSWER)
        )
        with self._endpoint.reading():
            start, found, _ = reply["prompt"].rpartition(text.lstrip() + ANSWER)
        if not found:
            raise ModelError(f"the chat template of {self._endpoint.url} does not keep the prompt's text")
        return start + text.lstrip()

    def _tokenize(self, text: str, timeout_s: float) -> list[int]:
        reply = self._ask("/tokenize", timeout_s, content=text)
        with self._endpoint.reading():
            return list(reply["tokens"])

    def _ask(self, path: str, timeout_s: float, **body: Any) -> dict[str, Any]:
        return self._endpoint.ask(
            self._endpoint.url.removesuffix("/v1") + path, self._model | body, timeout_s
        )
