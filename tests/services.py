"""A node owner's services, good and bad."""

import ctypes
import os
import socket
import sys
import time


def shout(payload):
    print("this goes to the log, and must not disturb the result")
    os.write(1, b"nor this")
    return payload.upper() + sys.stdin.buffer.read()


def pid(payload):
    return b"%d" % os.getpid()


def nap(payload):
    seconds, _, marker = payload.partition(b" ")
    if marker:
        with open(marker.partition(b"\0")[0], "a") as file:
            print(os.getpid(), file=file)
    time.sleep(float(seconds))
    return payload


def grow(payload):
    return bytes(int(payload[:20].partition(b" ")[0]))


def hold(payload):
    """Sleep without letting go of the GIL."""
    ctypes.PyDLL(None).sleep(int(payload))
    return payload


def quote(payload):
    raise ValueError(payload.decode())


def spin(payload):
    until = time.process_time() + 0.02
    while time.process_time() < until:
        pass
    return payload


def act(payload):
    if payload == b"raise":
        raise ValueError("no such picture")
    if payload == b"crash":
        os._exit(7)
    if payload == b"exit":
        sys.exit(3)
    if payload == b"hang":
        time.sleep(1000)
    if payload == b"hog":
        return bytes(len(b"x" * 2**30))
    return "text" if payload == b"text" else b"fine"


def probe(payload):
    """What a confined worker can reach."""
    with open("/proc/self/status") as file:
        capabilities = next(line for line in file if line.startswith("CapEff")).split()[1]
    interfaces = [name for _, name in socket.if_nameindex() if name.startswith("eth")]
    read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
    return repr((os.getuid(), int(capabilities, 16), interfaces, read_only)).encode()


def read(payload):
    with open(payload, "rb") as file:
        return file.read()
