"""Services for a camera's frames. Each returns the number that its frame begins with."""

import hashlib
import random
import time


def quick(frame):
    time.sleep(0.02)
    return frame[:16]


def slower(frame):
    time.sleep(0.045)
    return frame[:16]


def jittery(frame):
    time.sleep(0.02 * random.lognormvariate(0, 1 / 3))
    return frame[:16]


def signed(payload):
    """The input again, after its digest, so that a result proves a whole input and output."""
    return hashlib.sha256(payload).digest() + payload
