"""Serving a daemon's metrics to Prometheus."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fogwalk.config.names import host_and_port

#: A metric's name, its help, and its samples by label pairs. A name in _total is a counter's.
Metric = tuple[str, str, Mapping[Any, float]]


@contextlib.contextmanager
def serve_metrics(
    where: str, check_reach: Callable[[str, str], None], collect: Callable[[], Iterable[Metric]]
) -> Iterator[None]:
    host, port = host_and_port(where, "metrics")
    check_reach(host, "metrics:")
    import prometheus_client
    from prometheus_client.core import Metric as Family
    from prometheus_client.registry import Collector

    loop = asyncio.get_running_loop()

    async def read() -> list[Metric]:
        return list(collect())

    class Daemon(Collector):
        def collect(self) -> Iterator[Family]:
            for name, text, samples in asyncio.run_coroutine_threadsafe(read(), loop).result(5):
                stem = name.removesuffix("_total")
                family = Family(f"fogwalk_{stem}", text, "gauge" if stem == name else "counter")
                for labels, value in samples.items():
                    family.add_sample(f"fogwalk_{name}", dict(labels), value)
                yield family

    registry = prometheus_client.CollectorRegistry()
    registry.register(Daemon())
    server, _ = prometheus_client.start_http_server(port, host, registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
