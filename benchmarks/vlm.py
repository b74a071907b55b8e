"""What a score costs late in an episode, on the real SmolVLM-256M. About four minutes on one core."""

from __future__ import annotations

import numpy as np

from benchmarks.rounds import interleave, report, seconds
from rollwright.vlm.local import LocalBackend
from rollwright.vlm.prompts import CLAIM, fill

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TIMEOUT_S = 3600


def main() -> None:
    frames = list(np.random.default_rng(0).integers(0, 256, (21, 360, 640, 3), np.uint8))  # one a chunk
    text = fill(CLAIM, "fold the towel")
    backend = LocalBackend(MODEL)
    backend.prepare(frames[0].shape, TIMEOUT_S)
    memos: dict[int, dict] = {2: {}, 20: {}}
    scores = {}

    def chunk(number: int) -> float:
        """The first call fills the cache. Later ones wind it back by the newest frame, and add that again."""
        clip = frames[: number + 1]
        return seconds(lambda: scores.update({number: backend.score(clip, text, memos[number], TIMEOUT_S)}))

    costs = interleave({"2nd": lambda: chunk(2), "20th": lambda: chunk(20)}, rounds=3)
    report("score of the 20th chunk / of the 2nd", costs["20th"], costs["2nd"], at_most=2)

    backend._layout = None  # no reuse
    full = seconds(lambda: scores.update(full=backend.score(frames, text, {}, TIMEOUT_S)))
    report("a full pass at the 20th chunk / a reused prefix", [full] * 3, costs["20th"])
    print(f"score at the 20th chunk: {scores[20]:.6f} with the prefix, {scores['full']:.6f} in a full pass")


if __name__ == "__main__":
    main()
