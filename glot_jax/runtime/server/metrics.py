"""What Prometheus is told. No label's value comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_PROBABILITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_SIZES = tuple(4**power for power in range(9))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("glot_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "glot_request_seconds",
            "From a request's headers to its response.",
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
        self._answers = Counter("glot_answers", "Classes and tags given.", ["head", "label"], registry=registry)
        self._abstentions = Counter(
            "glot_abstentions", "Classes and tags withheld as too improbable.", ["head", "label"], registry=registry
        )
        self._confidence = Histogram(
            "glot_confidence",
            "The probability of each class or tag, given or withheld.",
            ["head"],
            registry=registry,
            buckets=_PROBABILITIES,
        )

    def start_counting(self, head: str, labels: list[str]) -> None:
        """From 0, since Prometheus takes a series' first value for no increase."""
        self._confidence.labels(head)
        for label in labels:
            self._answers.labels(head, label)
            self._abstentions.labels(head, label)

    def count_answer(self, head: str, label: str, probability: float, is_withheld: bool) -> None:
        counter = self._abstentions if is_withheld else self._answers
        counter.labels(head, label).inc()
        self._confidence.labels(head).observe(probability)
