"""Chooses a service's driver: this process, or workers. Importing it needs no extra."""

from msgspec import Struct

from flux.host.driver import Driver
from flux.host.host import Host


class Temporal(Struct, frozen=True):
    address: str
    task_queue: str
    failover_secs: float = 20


async def new_driver(
    host: Host, origin: str, temporal: Temporal | None, agent: str | None = None
) -> Driver:
    """With an `agent`, its turns are that registered agent's, and no other service's runs are."""
    origin = f"{origin}:{agent}" if agent else origin
    if temporal is None:
        return Driver(host, origin, agent)
    from flux.surfaces.worker.workflows import connect

    client = await connect(temporal.address)
    from flux.surfaces.worker.driver import TemporalDriver

    return TemporalDriver(host, origin, client, temporal.task_queue, temporal.failover_secs, agent)
