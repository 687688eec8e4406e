"""Reading the small files that people write."""

from pathlib import Path

from fogwalk.errors import BadInput


def read_small(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise BadInput(f"{path}: larger than the limit of {limit_bytes:,} bytes")
    return data


def read_text(path: Path, limit_bytes: int) -> str:
    """The text of a small file, however an editor saved it."""
    from charset_normalizer import from_bytes

    data = read_small(path, limit_bytes)
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise BadInput(f"{path}: not a text file")
    return str(text)
