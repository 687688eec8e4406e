from fogwalk.flow.payload import CHUNK_BYTES, Payload, Room, collect

MIB = 2**20


def supplied(data, room):
    payload = Payload(len(data), room)

    def supply():
        while not payload.dropped and payload.arrived < payload.limit:
            payload.put(data[payload.arrived : min(payload.limit, payload.arrived + CHUNK_BYTES)])

    payload.supplier = supply
    return payload


def test_a_supplier_runs_only_a_little_ahead_of_its_reader():
    room, data = Room(48 * MIB), bytes(range(256)) * (64 * 1024)
    payload, read = supplied(data, room), bytearray()
    assert payload.arrived == 0
    while len(read) < len(data):
        read += payload.take(100_000)
        assert payload.arrived - payload.taken <= 4 * MIB
    assert read == data
    assert room.free == 48 * MIB


def test_a_payload_moves_even_when_the_room_is_used_up():
    room = Room(0)
    payload = supplied(b"x" * MIB, room)
    assert not payload.gather()
    while payload.taken < MIB:
        payload.take()
        assert room.free >= -CHUNK_BYTES


def test_dropping_frees_the_room_and_tells_whoever_waits():
    room, ends = Room(8 * MIB), []
    payload = Payload(2 * MIB, room)
    collect(payload, ends.append)
    payload.put(b"abc")
    payload.drop()
    assert (ends, room.free) == ([None], 8 * MIB)
