"""A model run in this process with transformers.

Code that comes with a model is never run. Weights are float32 on a CPU, and of the model's own type
elsewhere. Each env has its own cache, so memory grows with their number.
"""

from __future__ import annotations

import inspect
import logging
import math
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.vlm.backend import Backend
from rollwright.vlm.encoding import Encoder
from rollwright.vlm.prefix import PrefixCache, TokenLayout
from rollwright.vlm.prompts import ANSWER

_log = logging.getLogger(__name__)


class LocalBackend(Backend):
    """One request at a time. A request stops at the model's next layer when its time is up."""

    def __init__(self, name: str, device: str | None = None) -> None:
        self._torch = require("torch", "vlm")
        self._transformers = require("transformers", "vlm")
        self._name = name
        self._model, processor = self._load(device)
        self._encoder = Encoder(processor, self._model.config.model_type)
        self.min_frames = 2 if self._encoder.takes_video else 1
        self._parameters = inspect.signature(self._model.forward).parameters
        self._layout: TokenLayout | None = None
        self._free_tokens = self._frame_tokens = 0
        self._frame_limit: int | None = None
        self._lock = threading.Lock()
        self._deadline = math.inf
        self._closed = False
        for layers in self._model.modules():
            if isinstance(layers, self._torch.nn.ModuleList):
                for layer in layers:
                    layer.register_forward_pre_hook(self._stop_if_late)

    def prepare(self, shape: tuple[int, ...], timeout_s: float) -> None:
        blank = np.full(shape, 128, np.uint8)
        counts = [2] if self._encoder.takes_video else [1, 2, 3]
        tokens = [self._encoder.clip([blank] * n, "So:" + ANSWER)["input_ids"][0].tolist() for n in counts]
        if self._encoder.decode(tokens[0][-1:]).strip() != ANSWER.strip():
            raise UsageError(f"{self._name} can't score: its prompt doesn't end in the one token {ANSWER!r}")
        if self._encoder.takes_video:
            self._frame_tokens = len(tokens[0]) // 2  # an upper bound: it has the text's tokens in it
            self._frame_limit = self._encoder.frames_at_one_size(shape)
            if self._frame_limit is None:
                _log.warning(
                    "%s may shrink the frames as a clip grows, which moves its score; upgrade transformers",
                    self._name,
                )
        else:
            self._frame_tokens = len(tokens[2]) - len(tokens[1])
            self._layout = self._reusable_layout(TokenLayout.find(*tokens), shape)
            if self._layout is None:
                _log.warning("%s can't reuse a prefix, so each score reads the whole clip again", self._name)
        context = (
            getattr(self._model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
        )
        self._free_tokens = context - max(0, len(tokens[0]) - counts[0] * self._frame_tokens)

    def capacity(self, text: str) -> int | None:
        fit = (self._free_tokens - self._encoder.count(text)) // self._frame_tokens
        return min(fit, self._frame_limit or fit)

    def score_prompt(self, count: int, text: str) -> str:
        return self._encoder.open_turn(count, text + ANSWER)

    def plan_prompt(self, text: str) -> str:
        return self._encoder.question(text)

    def score(self, frames: Sequence[np.ndarray], text: str, memo: dict[str, Any], timeout_s: float) -> float:
        encode = partial(self._encoder.clip, text=text + ANSWER)
        with self._turn(timeout_s):
            if self._layout is None:
                return self._forward(encode(frames), None)[0]
            if "prefix" not in memo:
                memo["prefix"] = PrefixCache(self._layout, self._new_cache())
            return memo["prefix"].advance(frames, encode, self._forward)[0]

    def plan(self, frame: np.ndarray, text: str, max_length: int, timeout_s: float) -> str:
        def too_long(tokens: Any, scores: Any) -> Any:
            reply = self._encoder.decode(tokens[0, start:]).strip()
            return self._torch.tensor([len(reply) > max_length], device=tokens.device)

        with self._turn(timeout_s):
            inputs = self._on_device(self._encoder.images([frame], self.plan_prompt(text)))
            start = inputs["input_ids"].shape[1]
            stop = self._transformers.StoppingCriteriaList([too_long])
            tokens = self._model.generate(
                **inputs, max_new_tokens=4 * max_length, do_sample=False, stopping_criteria=stop
            )
            return self._encoder.decode(tokens[0, start:])

    def close(self) -> None:
        self._closed = True
        with self._lock:  # a process that exits while a thread is inside torch aborts
            return

    def _load(self, device: str | None) -> tuple[Any, Any]:
        torch, transformers = self._torch, self._transformers
        require("PIL.Image", "vlm")
        try:
            place = torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"device {device!r} can't be used: {_first_line(error)}") from None
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        options = {"trust_remote_code": False}
        try:
            if transformers.AutoConfig.from_pretrained(self._name, **options).model_type.startswith("qwen"):
                require("torchvision", "qwen")
            processor = transformers.AutoProcessor.from_pretrained(self._name, **options)
            if not hasattr(processor, "image_processor") or not getattr(processor, "chat_template", None):
                raise ValueError("it is not a vision-language model with a chat template")
            dtype = torch.float32 if place.type == "cpu" else "auto"
            model = transformers.AutoModelForImageTextToText.from_pretrained(
                self._name, dtype=dtype, **options
            )
        except UsageError:
            raise
        except (OSError, ValueError, ImportError) as error:
            raise UsageError(f"cannot load the model {self._name!r}: {_first_line(error)}") from error
        return model.to(place).eval(), processor

    @contextmanager
    def _turn(self, timeout_s: float) -> Iterator[None]:
        deadline = time.monotonic() + timeout_s
        with self._lock, self._torch.inference_mode():
            self._deadline = deadline
            self._stop_if_late()
            yield

    def _stop_if_late(self, *_: Any) -> None:
        if self._closed:
            raise CancelledError
        if time.monotonic() > self._deadline:
            raise TimeoutError("the model took longer than timeout_s")

    def _new_cache(self) -> Any:
        return self._transformers.DynamicCache(config=self._model.config)

    def _reusable_layout(self, layout: TokenLayout | None, shape: tuple[int, ...]) -> TokenLayout | None:
        """The layout, if two frames in turn score as in one pass. Some models place images their own way."""
        cache = self._new_cache()
        # Sliding windows and recurrent states can't be wound back to before the text.
        if layout is None or any(type(layer).__name__ != "DynamicLayer" for layer in cache.layers):
            return None
        encode = partial(self._encoder.clip, text="So:" + ANSWER)
        frames, prefix = [np.full(shape, shade, np.uint8) for shade in (40, 220)], PrefixCache(layout, cache)
        with self._turn(math.inf):
            whole = self._forward(encode(frames), None)[1]
            try:
                prefix.advance(frames[:1], encode, self._forward)
                reused = prefix.advance(frames, encode, self._forward)[1]
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                _log.info("%s failed with a reused prefix: %r", self._name, error)
                return None
        tolerance = 1e-2 if self._model.dtype == self._torch.float32 else 1.0  # over the whole vocabulary
        return layout if (whole - reused).abs().max() <= tolerance else None

    def _on_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        device, dtype = self._model.device, self._model.dtype
        return {
            key: value.to(device, dtype if value.is_floating_point() else None)
            for key, value in inputs.items()
            if self._torch.is_tensor(value)
        }

    def _forward(self, inputs: dict[str, Any], cache: Any) -> tuple[float, Any]:
        """The log-probability of the last token, and that of every token in its place."""
        options: dict[str, Any] = {"use_cache": cache is not None}
        if cache is not None:
            options["cache" if "cache" in self._parameters else "past_key_values"] = cache
        if "logits_to_keep" in self._parameters:
            options["logits_to_keep"] = 2
        distribution = self._model(**self._on_device(inputs), **options).logits[0, -2].float().log_softmax(-1)
        return distribution[int(inputs["input_ids"][0, -1])].item(), distribution


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
