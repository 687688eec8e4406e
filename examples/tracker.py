"""A service with state: it tracks a moving target in the frames of a camera that also moves.

    fogwalk node --service examples/tracker.py:Tracker
    python examples/follow.py

All that it knows is in its attributes, so fogwalk can carry it from node to node.
"""

from collections import deque

import numpy as np


class Tracker:
    def __init__(self, history: int = 50) -> None:
        self.previous: np.ndarray | None = None
        #: Positions are (row, column), in pixels from the corner of the first frame.
        self.camera = np.zeros(2, int)
        self.track: deque[tuple[int, int]] = deque(maxlen=history)

    def update(self, frame: np.ndarray) -> dict:
        """Take a grey frame, and say where the camera and a bright, moving target are now."""
        target = None
        if self.previous is not None:
            step = _step_between(self.previous, frame)
            self.camera += step
            target = _brightened(self.previous, frame, step)
        self.previous = frame
        if target is not None:
            target = tuple((self.camera + target).tolist())
            self.track.append(target)
        return {"camera": tuple(self.camera.tolist()), "target": target}

    def path(self) -> list[tuple[int, int]]:
        return list(self.track)


def _step_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far the camera moved, by phase correlation."""
    product = np.fft.rfft2(before) * np.fft.rfft2(after).conj()
    match = np.fft.irfft2(product / (np.abs(product) + 1e-9), before.shape)
    peak, size = np.array(np.unravel_index(match.argmax(), match.shape)), np.array(match.shape)
    return (peak + size // 2) % size - size // 2


def _brightened(before: np.ndarray, after: np.ndarray, step: np.ndarray) -> np.ndarray | None:
    """The middle of what has grown brighter, away from the edge that has just come into view."""
    change = after.astype(int) - np.roll(before, -step, axis=(0, 1))
    edge = np.abs(step).max() + 1
    found = np.argwhere(change[edge:-edge, edge:-edge] > 50)
    return np.median(found, axis=0).astype(int) + edge if len(found) else None
