"""Metrics for Prometheus. Anyone may read them, so none names a tenant, principal or operation."""

import time
from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Request
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse

from flux.http.rate_limit import RateLimiter

router = APIRouter()


class Traffic(Collector):
    """The rate limiter of invocations, and their counts."""

    def __init__(self, limiter: RateLimiter) -> None:
        self.limiter = limiter
        self.answers = Counter({200: 0})
        """By the status that Exchange gave."""

    def collect(self) -> Iterator[Metric]:
        name = "flux_exchange_invocations"
        answered = CounterMetricFamily(name, "Invocations answered.", labels=["status"])
        for status, count in sorted(self.answers.items()):
            answered.add_metric([str(status)], count)
        yield answered
        yield GaugeMetricFamily(f"{name}_under_way", "Not yet answered.", self.limiter.under_way)
        yield CounterMetricFamily("process_cpu_seconds", "CPU time used.", time.process_time())


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> bytes:
    return generate_latest(request.app.state.operations)
