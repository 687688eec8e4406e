"""The bounds on what a peer or a file can make a process hold. docs/limits.md explains each."""

PAYLOAD_BYTES = 64 * 2**20
HEADER_BYTES = 2**20
ADVERT_BYTES = 64 * 2**10
SCAN_BYTES = 256 * 2**10
#: The least time between a node's adverts when its load changes.
ADVERT_GAP_S = 0.25
KNOWN_NODES = 2048
PENDING_TASKS = 20_000
#: Past these, a program's next call waits for an earlier one to end.
APPLICATION_TASKS = 8_000
APPLICATION_BYTES = 512 * 2**20
#: Payloads past these wait where they are, and come as they are needed.
AGENT_BYTES = 32 * 2**20
NODE_BYTES = 48 * 2**20
#: Each open session costs the device buffers, and its node a worker.
IDLE_SESSIONS = 16
SESSIONS = 256
SESSIONS_PER_DEVICE = 8
QUEUE_LIMIT = 4096
HOPS = 8
SETTINGS_BYTES = 2**20
SOURCE_FILES = 2000
SOURCE_BYTES = 16 * 2**20
OBJECTS_PER_SESSION = 32
