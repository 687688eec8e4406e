"""Sends the frames of a moving camera to tracker.py. The frames are generated.

Start two nodes that serve Tracker, run this, and stop the node that it names. The tracker goes on
from the other node, and still knows how far the camera has come.

    python examples/follow.py [FRAMES]
"""

import sys
import time

import numpy as np

import fogwalk


def camera(count: int):
    """15 frames a second, from a camera that pans 3 pixels a frame beside a bobbing white dot."""
    ground = np.random.default_rng(0).integers(0, 160, (240, 3 * count + 320), dtype=np.uint8)
    for number in range(count):
        frame = ground[:, 3 * number : 3 * number + 320].copy()
        row = 120 + round(60 * np.sin(number / 8))
        frame[row - 1 : row + 2, 159:162] = 255
        yield frame
        time.sleep(1 / 15)


with fogwalk.Client() as fog, fog.service("Tracker")(history=50) as tracker:
    for number, frame in enumerate(camera(int(sys.argv[1]) if sys.argv[1:] else 450)):
        seen = tracker.update(frame)
        if number % 15 == 14:
            print(f"frame {number}: {seen}, by {tracker}", flush=True)
    print(f"the target's last three positions: {tracker.path()[-3:]}")
