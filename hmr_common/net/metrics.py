"""Prometheus metrics, served only on request. They are counts: no cell, no label."""

from collections.abc import Callable, Mapping

from hmr_common.errors import HmrError
from hmr_common.net.rpc import split_address


def serve_metrics(address: str, gauges: Mapping[str, tuple[str, Callable[[], float]]]) -> None:
    """`gauges` maps a name to its description and the function that reads it."""
    from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, start_http_server

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    for name, (description, read) in gauges.items():
        Gauge(f"hmr_{name}", description, registry=registry).set_function(read)
    host, port = split_address(address)
    try:
        start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise HmrError(f"cannot serve metrics on {address}: {error.strerror}") from None
