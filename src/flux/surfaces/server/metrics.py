"""Metrics for Prometheus. No label holds a caller, a session or anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flux.envelope.services import Event
from flux.host.driver import Driver
from flux.journal.records import MODEL_CALL, Closed, Finished
from flux.surfaces.server.usage import tokens


class Metrics:
    def __init__(self, driver: Driver) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, registry=registry)

        self._requests = counter("flux_http_requests", "Replies begun.", "route", "status")
        self._runs = counter("flux_runs", "Times that a run ended or parked here.", "status")
        self._tokens = counter("flux_tokens", "Tokens of the model calls made here.", "kind")
        running = Gauge("flux_runs_running", "Runs under way in this process.", registry=registry)
        running.set_function(lambda: driver.running)
        driver.host.observe(self._observe)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def counting(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def sending(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "path", "")
                    self._requests.labels(route, message["status"]).inc()
                await send(message)

            await app(scope, receive, sending)

        return counted

    def _observe(self, session: str, run: int, event: Event) -> None:
        if isinstance(event, Closed):
            self._runs.labels(event.status).inc()
        elif isinstance(event, Finished) and event.op == MODEL_CALL and event.error is None:
            for kind, count in tokens(event.value["usage"]).items():
                self._tokens.labels(kind).inc(max(count, 0))
