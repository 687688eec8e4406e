"""What the messages on both kinds of socket share: their encoding, and their fields' ranges."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Struct, msgpack

from fogwalk.config.names import NAME_PATTERN
from fogwalk.errors import ProtocolError

MOST_CYCLES, MOST_URGENCY, MOST_SECONDS, TEXT_LENGTH = 1e18, 1e6, 1e9, 256
Name = Annotated[str, Meta(pattern=NAME_PATTERN.replace("$", r"\Z"))]
Text = Annotated[str, Meta(max_length=TEXT_LENGTH)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Span = Annotated[float, Meta(ge=0, le=MOST_SECONDS)]
Cycles = Annotated[float, Meta(gt=0, le=MOST_CYCLES)]
Urgency = Annotated[float, Meta(gt=0, le=MOST_URGENCY)]
#: What a service's caller tells its worker about the payload. The daemons only pass it on.
Call = Annotated[bytes, Meta(max_length=4096)]


class Message(Struct, array_like=True, tag=str.lower, gc=False):
    """A MessagePack array: the class's name in lower case, and then its fields in order."""


encode = msgpack.Encoder().encode


def decoder(kinds: Any) -> Callable[[bytes], Any]:
    unchecked = msgpack.Decoder(kinds).decode

    def decode(data: bytes) -> Any:
        try:
            return unchecked(data)
        except (DecodeError, RecursionError, UnicodeError) as error:
            raise ProtocolError(f"a malformed message: {error!s:.200}") from None

    return decode


def sendable(text: str) -> str:
    """A file's name in an error can hold what UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()
