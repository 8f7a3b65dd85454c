"""The server's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from hmr.serving.served import ModelFile

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


def _gauges(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Monitor(Collector):
    def __init__(self, file: ModelFile) -> None:
        self._file, self._registry = file, CollectorRegistry()
        self._requests = Counter("hmr_requests", "Requests for predictions.", ["status"], registry=self._registry)
        self._seconds = Histogram("hmr_request_seconds", "Time to answer.", buckets=_SECONDS, registry=self._registry)
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def count(self, status: int, seconds: float) -> None:
        self._requests.labels(str(status)).inc()
        self._seconds.observe(seconds)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        served = self._file.served
        recent = served.recent.figures()
        yield InfoMetricFamily("hmr_model", "What is served.", {key: str(v) for key, v in served.named.items()})
        yield GaugeMetricFamily("hmr_model_refused", "1 if the file holds something else.", self._file.is_refused)
        yield CounterMetricFamily("hmr_rows", "Rows that this model has answered.", served.recent.rows)
        yield _gauges(
            "hmr_class_share",
            "Share of recent rows that are of this class, as predicted.",
            "class",
            recent.class_shares,
        )
        yield _gauges("hmr_row_share", "Share of recent rows that are far, or withheld.", "kind", recent.row_shares)
        drift = "Spreads between the recent mean and the nearest party's."
        yield _gauges("hmr_column_drift", drift, "column", recent.drifts)
        yield _gauges("hmr_column_missing_share", "Share of recent cells.", "column", recent.missing_shares)
        unknown = "Share of recent cells with a category that the model does not know."
        yield _gauges("hmr_column_unknown_share", unknown, "column", recent.unknown_shares)
