"""`flux worker`."""

import asyncio

import click

from flux.exceptions import UserError
from flux.http.service import run_service
from flux.present.terminal import err
from flux.surfaces.cli.service import Service, driver_for, serving


@click.command()
@click.option("--max-runs", type=click.IntRange(1), default=50, show_default=True, help="At once.")
@serving
def worker(service: Service, max_runs: int) -> None:
    """Take the runs that `flux serve` or `flux app run` submit to Temporal."""
    if service.temporal is None:
        raise UserError("a worker needs --temporal HOST:PORT and --store URL")

    async def main(stopping: asyncio.Event) -> None:
        async with service.host() as host:
            await host.prepare()
            driver = await driver_for(service, host, "worker")
            from flux.surfaces.worker.worker import worker_for

            async with worker_for(driver, max_runs, service.drain_secs):
                err(f"Taking runs from the queue {service.task_queue} at {service.temporal}")
                await stopping.wait()

    run_service(main)
