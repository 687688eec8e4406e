"""A small service that needs no packages: a number in, the count of primes up to it out.

fogwalk node --service examples/primes.py:count
echo 1000000 | fogwalk submit count
"""

import math

LIMIT = 10_000_000
is_prime = bytearray()


def setup() -> None:
    """Runs before the first task."""
    is_prime[:] = b"\0\0" + b"\1" * (LIMIT - 1)
    for number in range(2, math.isqrt(LIMIT) + 1):
        if is_prime[number]:
            is_prime[number**2 :: number] = bytes(len(range(number**2, LIMIT + 1, number)))


def count(payload: bytes) -> bytes:
    if not 0 <= (top := int(payload)) <= LIMIT:
        raise ValueError(f"{top} is not between 0 and {LIMIT}")
    return b"%d\n" % is_prime.count(1, 0, top + 1)
