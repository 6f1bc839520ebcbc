"""What /metrics reports."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self, in_flight: Callable[[], int], cache_bytes: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"d1gguf_{name}", meaning, labels, registry=registry)

        self.requests = counter("requests", "HTTP requests; 499 is a client that left.", "status")
        self.decisions = counter("decisions", "Questions answered.")
        self.input_tokens = counter("input_tokens", "Tokens in answered requests.")
        self.reused_tokens = counter("reused_tokens", "Input tokens that came from the cache.")
        self.seconds = Histogram(
            "d1gguf_request_seconds", "Time to answer.", buckets=_SECONDS, registry=registry
        )
        for name, meaning, read in (
            ("requests_in_flight", "Requests that wait or run.", in_flight),
            ("cache_bytes", "Size of the trunk cache.", cache_bytes),
        ):
            Gauge(f"d1gguf_{name}", meaning, registry=registry).set_function(read)
