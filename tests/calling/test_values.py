import collections
import enum
import random
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fogwalk import BadInput
from fogwalk.client.services.replies import capture
from fogwalk.workers.program import deltas, values

KEYS = st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.binary()
DTYPES = hnp.scalar_dtypes() | hnp.byte_string_dtypes() | hnp.unicode_string_dtypes()
LEAVES = (
    KEYS
    | st.floats()
    | st.complex_numbers()
    | st.binary().map(bytearray)
    | st.lists(st.floats(), min_size=8)
    | st.lists(st.integers(-(2**64), 2**64) | st.booleans(), min_size=8).map(tuple)
    | hnp.arrays(DTYPES | hnp.array_dtypes(), hnp.array_shapes(min_dims=0, min_side=0))
    | DTYPES.flatmap(hnp.from_dtype)
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(KEYS, inner)
        | st.lists(inner, min_size=1, max_size=2).map(lambda few: few * 9)
    ),
    max_leaves=8,
)


def packed(value, **how):
    return bytearray().join(values.encode(value, **how))


def same(one, other):
    assert type(one) is type(other)
    if isinstance(one, np.ndarray | np.generic):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert one.tobytes() == other.tobytes() or (one == other).all()
    elif isinstance(one, dict):
        same(list(one.items()), list(other.items()))
    elif isinstance(one, list | tuple):
        for pair in zip(one, other, strict=True):
            same(*pair)
    else:
        assert repr(one) == repr(other)


@given(VALUES, st.booleans())
def test_a_value_comes_back_equal_and_of_its_type(value, capture):
    same(values.decode(packed(value, capture=capture)), value)


GRID = np.arange(6000.0).reshape(20, 30, 10)
PADDED = np.dtype([("a", "u1"), ("b", ">f8", (2,))], align=True)


@pytest.mark.parametrize("capture", [True, False])
def test_odd_values_come_back_too(capture):
    odd = [GRID.T, GRID[::-1, ::2], GRID.astype(">f4"), GRID.astype("M8[s]"), np.ones(300, PADDED)]
    odd += [np.broadcast_to(1, (90, 90)), np.longlong(3), np.longdouble(1) / 3, np.str_("a\0")]
    odd += [np.bytes_(b""), np.ones(1, PADDED)[0], "\ud800" * 999, -(7**5000), bytes(2049), -0.0]
    odd += [{(1, 2.5): {}}, [1] * 8 + [1.0], list(range(999))]
    odd += [[{"box": [n, 2.0], "label": "é" * n, "at": (None,)} for n in range(9)], ("a\0",) * 9]
    odd += [[{"a": 1, "b": 2}, {"b": 1, "a": 2}] * 9, [{1: 0}, {True: 0}] * 9, [[1] * 9] * 20]
    for value, back in zip(odd, values.decode(packed(odd, capture=capture)), strict=True):
        same(back, value) if type(value) is not int else same(back == value, True)


def test_a_large_array_is_copied_once_and_arrives_as_an_aligned_writable_view():
    frame = np.ones((1080, 1920, 3), np.uint8)
    tracemalloc.start()
    parts = values.encode([b"odd" * 999, frame, GRID])
    assert tracemalloc.get_traced_memory()[1] < 1.05 * frame.nbytes
    tracemalloc.stop()
    frame[:] = 0
    message = bytearray().join(parts)
    _, back, grid = values.decode(message)
    assert back.all() and back.flags.writeable and grid.flags.aligned
    assert np.shares_memory(back, message) and np.shares_memory(grid, message)
    assert values.decode(bytes(message))[1].flags.writeable


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("args", "kwargs", "said"),
    [
        ((1, {3}), {}, "argument 2 is of type set"),
        ((), {"at": {"x": [0, print]}}, r"argument 'at'\['x'\]\[1\] is of type builtin_function"),
        ((enum.IntEnum("Colour", "red")(1),), {}, "Colour"),
        ((collections.namedtuple("Point", "x")(1),), {}, "Point"),
        ((np.ma.array([1]),), {}, "MaskedArray"),
        ((np.array([{}]),), {}, "argument 1 is an array of dtype object"),
        ((np.zeros(1, [("a", "O")]),), {}, "dtype"),
        (([{"a": 1, "b": None}] * 9 + [{"a": 1, "b": ...}],), {}, r"1\[9\]\['b'\] is of"),
        ((CYCLE,), {}, "holds itself"),
        ((np.broadcast_to(0, (10**6, 10**6)),), {}, "argument 1 passes the limit"),
        (([None] * (values.MOST_ITEMS + 1),), {}, "use an array"),
        (({key * (2**61 - 1): 0 for key in range(600)},), {}, "one hash"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(args, kwargs, said):
    with pytest.raises(BadInput, match=f"^detect: .*{said}"):
        capture("detect", args, kwargs)


def test_whatever_depth_is_accepted_can_be_read():
    deepest = np.ones(1, [("a", "u1")])[0]
    for _ in range(values.MOST_DEPTH + 1):
        try:
            message = packed(deepest := [deepest])
        except values.CannotTravel:
            break
        values.decode(message)
    else:
        pytest.fail("no depth was refused")


def framed(structure):
    return struct.pack("<I", 4 + len(structure)) + structure


def sized(tag, content):
    return tag + struct.pack("<I", len(content)) + content


def test_hostile_messages_are_refused():
    keys = [key * (2**61 - 1) for key in range(600)]
    alike = b"".join(packed(key)[4:] + b"N" for key in keys)
    for structure in (
        b"",
        b"NN",
        b"l\1\0\0\0" * 10_000 + b"N",
        b"k" * 10_000,
        b"z\0\0\0\0ltt\0\0\0\0" * 10_000,
        b"l\xff\xff\xff\xff",
        b"b\xff\xff\xff\x7f",
        b"m\2\0\0\0l\0\0\0\0N",
        b"m" + struct.pack("<I", 1200) + alike,
        b"a" + sized(b"s", b"O") + b"\0" + sized(b"b", bytes(8)),
        b"a" + sized(b"s", b"V0") + b"\1" + struct.pack("<q", 2**60) + sized(b"b", b""),
        b"a" + sized(b"s", b"u1") + b"\1" + struct.pack("<q", 2**60) + sized(b"b", b"1"),
    ):
        with pytest.raises(values.Malformed):
            values.decode(framed(structure))


def test_a_damaged_message_is_a_value_or_is_refused():
    rng, refused = random.Random(0), 0
    whole = packed(
        {
            "a": [1, 2.5, None, "x", (b"y", 1j)],
            5: [{"a": "b"}] * 9,
            3: GRID[:1],
            4: [np.int8(1), [2] * 9],
        }
    )
    for _ in range(3000):
        damaged = whole[: rng.choice([len(whole), rng.randrange(1, 200)])]
        damaged[rng.randrange(min(len(damaged), 180))] = rng.randrange(256)
        try:
            values.decode(damaged)
        except values.Malformed:
            refused += 1
    assert refused > 1500


def test_a_state_may_hold_more_kinds_but_no_alias():
    state = [{1}, frozenset("a"), collections.deque([1], 3), collections.Counter("aab")]
    state += [
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, a=[1]),
        GRID[0],
        GRID[1],
    ]
    same(values.decode(values.encode_state(state, unaliased=True)), state)
    for aliased in ([state[0], (state[0],)], [GRID, GRID[3, ::-1]], [[]] * 2):
        with pytest.raises(values.CannotTravel, match=r"another name|share"):
            values.encode_state(aliased, unaliased=True)


def test_a_client_loads_nothing_heavy_to_call_a_service():
    heavy = "{'numpy', 'pydantic', 'asyncio', 'pickle'}"
    code = f"import sys, fogwalk.client.services.blocking; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def change(old, new):
    delta = b"".join(deltas.between(old, new))
    assert deltas.apply(old, delta) == new
    return len(delta)


@given(st.integers(0, 2**32))
def test_a_delta_rebuilds_any_edit(seed):
    rng = random.Random(seed)
    old = rng.choice([rng.randbytes, bytes])(rng.randrange(40_000))
    new = bytearray(old)
    for _ in range(rng.randrange(6)):
        at, piece = rng.randint(0, len(new)), old[rng.randint(0, len(old)) :][:9000]
        new[at : at + rng.choice([0, 1, 5000])] = rng.choice([piece, b"", rng.randbytes(7)])
    change(old, bytes(new))


def test_a_delta_is_about_as_large_as_the_change():
    rng = random.Random(0)
    old, fresh = rng.randbytes(10**6), rng.randbytes(20_001)
    assert change(old, old) < 50
    assert change(old, old[:5000] + b"x" + old[5001:]) < 1100
    assert change(old, b"longer" + old) < 2200
    assert change(old, old[20_001:] + fresh) < 23_000
    assert change(old, old[:9000] + fresh + old[9000:]) < 23_000
    with pytest.raises(values.Malformed):
        deltas.apply(old, struct.pack("<III", len(old), 0, 0) * 100)
