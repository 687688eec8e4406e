"""Writing what must survive a crash."""

import os
import tempfile
from pathlib import Path


def write_whole(path: Path, text: str, *, private: bool = False, durable: bool = True) -> None:
    """Replace a file in one step, so that a reader finds the old text or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                os.fchmod(descriptor, 0o600 if private else 0o644)
                file.write(text)
                file.flush()
                if durable:
                    os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        # A failed write names no file, and a failed open names the draft.
        raise OSError(error.errno, error.strerror, str(path)) from None


def set_aside(path: Path) -> Path:
    """Move a damaged file out of the way without destroying it or an earlier one."""
    descriptor, kept = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.damaged-")
    os.close(descriptor)
    return path.replace(kept)
