"""One system's client, in a process of its own: `contestants.py NAME`.

Each line of its input is [bytes sent, bytes returned, tasks in flight, tasks]. It runs them, checks
the results, and answers with the median round trip and the tasks a second.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from reply import reply

WORKERS = 2
#: gRPC's default limit is 4 MB.
LARGE = [(f"grpc.max_{way}_message_length", -1) for way in ("send", "receive")]


def payloads(sent, returned, count, numbers=itertools.count()):  # noqa: B008
    body = os.urandom(sent - 24)
    return (b"%012d%012d%s" % (returned, next(numbers), body) for _ in range(count))


def check(head, output):
    assert len(output) == int(head[:12])
    assert len(output) > 64 or output == head


def blocking(start, wait):
    def race(tasks, width):
        flying, times_s = collections.deque(), []

        def land():
            began, head, handle = flying.popleft()
            output = wait(handle)
            times_s.append(time.perf_counter() - began)
            check(head, output)

        for payload in tasks:
            flying.append((time.perf_counter(), payload[:64], start(payload, width)))
            if len(flying) == width:
                land()
        while flying:
            land()
        return times_s

    return race


@contextlib.contextmanager
def awaiting(client):
    """On asyncio's own event loop, as an application has by default."""

    async def lane(tasks, times_s):
        for payload in tasks:
            began = time.perf_counter()
            output = await client.submit("reply", payload)
            times_s.append(time.perf_counter() - began)
            check(payload[:64], output)

    async def race(tasks, width):
        times_s = []
        await asyncio.gather(*(lane(tasks, times_s) for _ in range(width)))
        return times_s

    # The loop runs between races too, so that the agent keeps hearing its nodes.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    run(client.__aenter__())
    yield lambda tasks, width: run(race(tasks, width))
    run(client.__aexit__())


def agent():
    from fogwalk_agent import Agent

    return awaiting(Agent(name="embedded"))


def async_client():
    from fogwalk import AsyncClient

    return awaiting(AsyncClient())


@contextlib.contextmanager
def client():
    from fogwalk import Client

    with Client() as made:
        yield blocking(lambda payload, _: made.submit("reply", payload), lambda f: f.result())


@contextlib.contextmanager
def submit():
    from concurrent.futures import ThreadPoolExecutor

    command = [os.path.join(os.path.dirname(sys.executable), "fogwalk"), "submit", "reply"]
    with ThreadPoolExecutor(16) as pool:
        yield blocking(
            lambda payload, _: pool.submit(subprocess.check_output, command, input=payload),
            lambda future: future.result(),
        )


@contextlib.contextmanager
def ray():
    """The actors are on a second Ray node, so that they share no memory with the caller."""
    import ray
    from ray.cluster_utils import Cluster

    @ray.remote(resources={"far": 1})
    class Actor:
        def reply(self, payload):
            return reply(payload)

    here = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**30}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **here})
    try:
        cluster.add_node(num_cpus=WORKERS, resources={"far": WORKERS}, **here)
        with ray.init(address=cluster.address, _node_ip_address="127.0.0.1"):
            actors = [Actor.remote() for _ in range(WORKERS)]
            turns = itertools.cycle(actors)
            yield blocking(
                lambda data, width: (next(turns) if width > 1 else actors[0]).reply.remote(data),
                ray.get,
            )
    finally:
        cluster.shutdown()


def _keys():
    """A fleet's certificates, so that gRPC has the same TLS. Only a broker's names a host."""
    folder = Path(os.environ["FOGWALK_HOME"])
    first, _, pem = (folder / "grpc-server").read_text().partition("\n")
    own = (folder / "grpc-client").read_text().partition("\n")[2]
    return json.loads(first)["authority"].encode(), pem.encode(), own.encode()


def grpc_server(pooled):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    import grpc

    pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))
    run = (lambda data, _: pool.submit(reply, data).result()) if pooled else (lambda d, _: reply(d))
    method = {"reply": grpc.unary_unary_rpc_method_handler(run)}
    handler = grpc.method_handlers_generic_handler("bench", method)
    server = grpc.server(ThreadPoolExecutor(16), [handler], options=LARGE)
    authority, pem, _ = _keys()
    secure = grpc.ssl_server_credentials([(pem, pem)], authority, require_client_auth=True)
    print(server.add_secure_port("127.0.0.1:0", secure), flush=True)
    server.start()
    sys.stdin.read()
    server.stop(0).wait()
    pool.shutdown()


@contextlib.contextmanager
def _grpc(server):
    import grpc

    from fogwalk.fleet.authority import Authority
    from fogwalk.fleet.credentials import BROKER_NAME

    made = Authority()
    for file, role in (("grpc-server", "broker"), ("grpc-client", "device")):
        Path(os.environ["FOGWALK_HOME"], file).write_text(made.invite(role, "x", broker=None)[0])
    authority, _, pem = _keys()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, server], **pipes) as process:
        options = [*LARGE, ("grpc.ssl_target_name_override", BROKER_NAME)]
        secure = grpc.ssl_channel_credentials(authority, pem, pem)
        where = f"127.0.0.1:{int(process.stdout.readline())}"
        with grpc.secure_channel(where, secure, options) as channel:
            call = channel.unary_unary("/bench/reply")
            # A future costs gRPC a thread, so one call at a time goes without.
            yield blocking(
                lambda payload, width: call.future(payload) if width > 1 else call(payload),
                lambda got: got if isinstance(got, bytes) else got.result(),
            )


def grpc_alone():
    return _grpc("serve-alone")


def grpc_pool():
    return _grpc("serve-pool")


def main(name):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with globals()[name]() as race:
        for sent, returned, width, count in map(json.loads, sys.stdin):
            began = time.perf_counter()
            times_s = race(payloads(sent, returned, count), width)
            found = {
                "median_s": sorted(times_s)[count // 2],
                "per_s": count / (time.perf_counter() - began),
            }
            print(json.dumps(found), file=answers)


if __name__ == "__main__":
    if sys.argv[1].startswith("serve-"):
        grpc_server(sys.argv[1] == "serve-pool")
    else:
        main(sys.argv[1])
