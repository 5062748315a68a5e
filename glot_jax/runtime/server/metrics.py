"""What Prometheus is told. No label's value comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZES = tuple(4**power for power in range(9))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("glot_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "glot_request_seconds",
            "From a request's headers to its answer.",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.queue = Gauge("glot_queue_requests", "Requests that wait or run.", registry=registry)
        self.texts = Counter("glot_texts", "Texts or pairs read.", registry=registry)
        self.texts_cut = Counter("glot_texts_cut", "Texts that were read only in part.", registry=registry)
        self.batch_requests = Histogram(
            "glot_batch_requests", "Requests in a batch.", registry=registry, buckets=_SIZES
        )
        self.batch_tokens = Histogram("glot_batch_tokens", "Tokens in a batch.", registry=registry, buckets=_SIZES)
        self.batch_seconds = Histogram(
            "glot_batch_seconds", "The model's time on a batch.", registry=registry, buckets=_SECONDS
        )
