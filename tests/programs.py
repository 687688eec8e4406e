"""Services in ordinary Python: functions, generators and classes."""

import asyncio
import json
import os
import random
import threading
import time
from collections import deque


def same(*args, **kwargs):
    return args, kwargs


def brighten(frame, by=1):
    frame += by
    return frame


def corner(frame):
    return int(frame[-1, -1, -1])


def last_byte(payload):
    return payload[-1:]


def square(number, nap_s=0):
    if nap_s:
        time.sleep(nap_s)
    return number**2


def parse(text):
    return json.loads(text)


def unsendable():
    return {"lock": threading.Lock()}


async def later(payload):
    await asyncio.sleep(0)
    return payload * 2


def words(text, nap_s=0):
    for word in text.split():
        if word == "boom":
            raise KeyError(word)
        yield word
        time.sleep(nap_s)


async def ticks(count):
    for tick in range(count):
        await asyncio.sleep(0)
        yield tick


def dice():
    while True:
        yield random.random()


def endless(marker):
    for number in range(10**9):
        with open(marker, "a") as file:
            file.write(".")
        yield bytes(2**16), number


class Tally:
    """A lost, doubled or swapped call changes `chain` for good."""

    def __init__(self, size=0, churn=0):
        if size < 0:
            raise ValueError("a size below zero")
        self.count = self.chain = 0
        self.ballast, self.churn = bytearray(random.Random(0).randbytes(size)), churn

    def add(self, number, nap_s=0):
        self.count, self.chain = self.count + 1, (31 * self.chain + number) % (2**61 - 1)
        if self.ballast:
            self.ballast[number % len(self.ballast)] ^= 1
            self.ballast[: self.churn] = random.Random(number).randbytes(self.churn)
        if nap_s:
            time.sleep(nap_s)
        if number < 0:
            raise ValueError(f"{number} is counted, and then refused")
        return self.count, self.chain

    def each(self, numbers):
        for number in numbers:
            yield self.add(number)

    def sign(self, path):
        """It returns nothing, as a replay would give another process id."""
        with open(path, "w") as file:
            file.write(str(os.getpid()))

    def crash(self):
        self.count += 1
        os._exit(7)


class Busy(Tally):
    def work(self):
        until = time.process_time() + 0.005
        while time.process_time() < until:
            pass
        return self.add(1)[0]


class Guarded(Tally):
    """Its lock rules out a snapshot."""

    def __init__(self, *args):
        super().__init__(*args)
        self.lock = threading.Lock()

    def roll(self):
        return random.random()


class Saved(Guarded):
    """Its `restore` adds to what is there, so it counts on a new object."""

    def state(self):
        return self.count, self.chain, self.ballast

    async def restore(self, state):
        self.count, self.chain = self.count + state[0], self.chain + state[1]
        self.ballast = state[2]


class Slotted:
    __slots__ = ("__seen", "gone")

    def __init__(self):
        self.__seen, self.gone = deque(maxlen=2), True

    def __call__(self, item):
        self.__seen.append(item)
        if hasattr(self, "gone"):
            del self.gone
            return "first"
        return list(self.__seen)


class Album:
    def __init__(self):
        self.frames = []

    def add(self, frame):
        self.frames.append(frame)
        return [int(each.max()) for each in self.frames]


class Aliased:
    def __init__(self):
        self.one = self.other = []

    def add(self, item):
        self.one.append(item)
        return self.other


class Listed(list):
    def add(self, item):
        self.append(item)
        return len(self)
