"""The frame that every fogwalk socket carries: a version, two lengths, a JSON header, raw bytes."""

import contextlib
import socket
import struct

from fogwalk.config import limits
from fogwalk.errors import BadInput, ProtocolError

VERSION = 1
PREFIX = struct.Struct("!BII")


def head(header: bytes, payload_bytes: int) -> bytes:
    return PREFIX.pack(VERSION, len(header), payload_bytes) + header


def lengths(data: bytes | bytearray | memoryview, offset: int = 0) -> tuple[int, int]:
    """The sizes of the header and of the payload that follow a prefix."""
    version, header_bytes, payload_bytes = PREFIX.unpack_from(data, offset)
    if version != VERSION:
        raise ProtocolError(f"the peer speaks protocol {version}, not {VERSION}; upgrade the older")
    if header_bytes > limits.HEADER_BYTES or payload_bytes > limits.PAYLOAD_BYTES:
        raise ProtocolError(f"a frame of {header_bytes:,} + {payload_bytes:,} bytes is too large")
    return header_bytes, payload_bytes


def widen(local: socket.socket) -> None:
    """Give a local socket room for a typical payload, so that it crosses in one write."""
    with contextlib.suppress(OSError):
        local.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)


def checked_payload(payload: object) -> bytes:
    """An application's payload, as bytes that it can no longer change."""
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise TypeError(f"a payload is bytes, not {type(payload).__name__}; encode it first")
    data = bytes(payload)
    if len(data) > limits.PAYLOAD_BYTES:
        raise BadInput(f"the payload passes the limit of {limits.PAYLOAD_BYTES:,} bytes; split it")
    return data
