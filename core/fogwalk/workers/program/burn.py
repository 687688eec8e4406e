"""The built-in service that stands for real work."""

#: What `burn` does for a task that states no cycles.
DEFAULT_CYCLES = 1e8
_ROUNDS_PER_CALL = 1 << 20


def burn(payload: bytes, rounds: int) -> bytes:
    """A chain of `rounds` keyed hashes of the payload. The result names its own size."""
    import hashlib

    digest = hashlib.sha256(payload).digest()
    for done in range(0, rounds, _ROUNDS_PER_CALL):
        digest = hashlib.pbkdf2_hmac("sha256", digest, b"", min(rounds - done, _ROUNDS_PER_CALL))
    return b"%d %s\n" % (rounds, digest.hex().encode())


def is_burnt(payload: bytes, result: bytes) -> bool:
    """Check a result by doing the work again."""
    rounds = result.partition(b" ")[0]
    return rounds.isdigit() and burn(payload, int(rounds)) == result
