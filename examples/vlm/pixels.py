"""A progress score for sim-arm that reads only the camera."""

import numpy as np


def score(frames: list[np.ndarray], instruction: str) -> float:
    """Minus the distance from the red tip to the green ball, in tenths of the picture's width."""
    picture = frames[-1]
    tip, ball = _centre(picture, channel=0), _centre(picture, channel=1)
    return -10 * float(np.linalg.norm(tip - ball)) / picture.shape[1]


def _centre(picture: np.ndarray, channel: int) -> np.ndarray:
    pixels = np.argwhere((picture[..., channel] > 150) & (picture[..., 2] < 50))
    if not len(pixels):
        raise ValueError("the tip or the ball is hidden")  # a missing score; a guess would be learned from
    return pixels.mean(axis=0)
