"""The Temporal workflows. Temporal is told which run to wake, and never what is in it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from flux.exceptions import ConfigurationError
from flux.extras import from_extra

with from_extra("temporal", "--temporal", "temporalio"):
    from temporalio import workflow
    from temporalio.client import Client
    from temporalio.common import RetryPolicy, SearchAttributeKey
    from temporalio.envconfig import ClientConfig
    from temporalio.exceptions import ActivityError

DRIVE, FIRE = "flux.drive", "flux.fire"

_NO_LIMIT = timedelta(days=3650)
_RETRIES = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=30))
_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@dataclass
class Ticket:
    """A worker that is silent for `patience_secs` loses the run to another."""

    session: str
    run: int
    patience_secs: float


@workflow.defn(name="flux.run", sandboxed=False)
class RunWorkflow:
    """Lasts while its run is under way. A parked run has none, and its answer starts another."""

    def __init__(self) -> None:
        self._is_woken = self._is_woken_after_cancel = False

    @workflow.signal
    def wake(self) -> None:
        """An answer can come after its run has parked, and before this has closed."""
        self._is_woken = True
        self._is_woken_after_cancel = workflow.cancellation_reason() is not None

    @workflow.run
    async def run(self, ticket: Ticket) -> None:
        while self._is_woken:
            self._is_woken = self._is_woken_after_cancel = False
            try:
                await workflow.execute_activity(
                    DRIVE,
                    ticket,
                    start_to_close_timeout=_NO_LIMIT,
                    heartbeat_timeout=timedelta(seconds=ticket.patience_secs),
                    retry_policy=_RETRIES,
                    cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                )
            except ActivityError:
                # A cancelled run's clean-up may park, and its answer must not end with this.
                if not self._is_woken_after_cancel:
                    raise


@workflow.defn(name="flux.tick", sandboxed=False)
class TickWorkflow:
    """One moment of a schedule."""

    @workflow.run
    async def run(self, spec: dict[str, Any]) -> None:
        info = workflow.info()
        due = info.typed_search_attributes.get(_DUE) or info.workflow_start_time
        await workflow.execute_activity(
            FIRE,
            args=[spec, due.isoformat()],
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=_RETRIES,
        )


async def connect(address: str) -> Client:
    """TLS, a namespace and an API key come from Temporal's own variables and profile."""
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise ConfigurationError(f"cannot reach Temporal at {address}: {error}") from None
