"""The flags and the run driver of the commands that serve, and `flux worker`."""

import asyncio
from functools import wraps
from typing import Any

import click
from msgspec import Struct

from flux.exceptions import UserError
from flux.host.driver import Driver
from flux.host.host import Host
from flux.http.service import run_service
from flux.present.terminal import err
from flux.surfaces.cli.agent_flags import agent_options
from flux.surfaces.cli.options import Handler
from flux.surfaces.cli.run_flags import RunFlags, host_options
from flux.surfaces.worker.choice import Temporal, new_driver


class Service(Struct, frozen=True):
    flags: RunFlags
    temporal: str | None
    task_queue: str
    failover_secs: float
    drain_secs: float

    def host(self) -> Host:
        """Nobody is at its terminal, so what asks parks."""
        return self.flags.host(is_attended=False, default_model=self.flags.model)


def serving(handler: Handler) -> Handler:
    """Give the command the flags of `Service`, and its handler their values."""

    @click.option("--temporal", metavar="HOST:PORT", help="Have workers take the runs.")
    @click.option("--task-queue", default="flux", show_default=True, help="Their Temporal queue.")
    @click.option(
        "--failover-secs",
        type=click.FloatRange(1, 3600),
        default=20,
        show_default=True,
        help="How long a silent worker keeps a run.",
    )
    @click.option(
        "--drain-secs",
        type=click.FloatRange(0, 86400),
        default=20,
        show_default=True,
        help="How long runs get to end or park after SIGTERM.",
    )
    @host_options
    @wraps(handler)
    def command(flags: RunFlags, **options: Any) -> Any:
        given = {name: options.pop(name) for name in Service.__struct_fields__[1:]}
        if given["temporal"] and not flags.context.store_url:
            raise UserError("--temporal needs a store that workers share; give --store URL")
        return handler(Service(flags, **given), **options)

    return command


async def driver_for(service: Service, host: Host, origin: str) -> Driver:
    """Its turns are those of the service's Python agent, if it has one."""
    temporal = None
    if service.temporal is not None:
        temporal = Temporal(service.temporal, service.task_queue, service.failover_secs)
    return await new_driver(host, origin, temporal, await service.flags.register_agent(host))


@click.command()
@click.option("--max-runs", type=click.IntRange(1), default=50, show_default=True, help="At once.")
@agent_options
@serving
def worker(service: Service, max_runs: int) -> None:
    """Take the runs that `flux serve` or `flux app run` submit to Temporal."""
    if service.temporal is None:
        raise UserError("a worker needs --temporal HOST:PORT and --store URL")

    async def main(stopping: asyncio.Event) -> None:
        async with service.host() as host, host.serving():
            await host.prepare()
            driver = await driver_for(service, host, "worker")
            from flux.surfaces.worker.worker import worker_for

            async with worker_for(driver, max_runs, service.drain_secs):
                err(f"Taking runs from the queue {service.task_queue} at {service.temporal}")
                await stopping.wait()

    run_service(main)
