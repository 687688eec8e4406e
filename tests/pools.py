"""A pool and its sessions' workers, with no node around them."""

import asyncio
import contextlib
import textwrap

from fogwalk.config.services import BUILT_IN, ServiceTable
from fogwalk.flow.payload import Payload, Room, collect
from fogwalk.runtime import daemon
from fogwalk.workers.pool import Pool
from fogwalk.workers.process import ProcessLauncher
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.speed import Speed
from fogwalk.workers.worker import Failure

ROOM_BYTES = 32 * 2**20


class Failed(Exception):
    def __init__(self, failure):
        super().__init__(f"{failure.code}: {failure.reason}")


class Session(SessionWorkers):
    def start(self, payload=b"", service="it", **options):
        """The run, and a future of its output and outcome."""
        ended = asyncio.get_running_loop().create_future()
        return self.run(
            service, payload, None, lambda *both: ended.set_result(both), **options
        ), ended

    async def ask(self, payload=b"", service="it", **options):
        output, self.receipt = await self.start(payload, service, **options)[1]
        if isinstance(self.receipt, Failure):
            raise Failed(self.receipt)
        return await whole(output)


async def whole(output):
    if not isinstance(output, Payload):
        return output
    collected = asyncio.get_running_loop().create_future()
    collect(output, collected.set_result)
    return await collected


class Pools(contextlib.AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.room = folder, Room(ROOM_BYTES)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    async def serve(self, source=None, table=(), launcher=None, **options):
        """Serve `run` of the source as `it`, and open a session."""
        if source is not None:
            self.write("it.py", source)
        written = {"function": "it.py:run", "folder": str(self.folder), **dict(table)}
        services = {"it": ServiceTable.model_validate(written)}
        launcher = launcher or ProcessLauncher(Speed(1e9, 1e-3, None))
        echo = {} if options.get("size") else {"echo": BUILT_IN["echo"]}
        self.pool = Pool(services | echo, launcher, **options)
        await self.enter_async_context(daemon.background(self.pool.run))
        return self.session()

    def session(self):
        return self.enter_context(contextlib.closing(Session(self.pool, self.room)))

    @property
    def facts(self):
        return self.pool.describe()["it"]
