"""`flux docs`: the manual of this version, the workbench and the slides, with no network."""

import asyncio
from pathlib import Path

import click

from flux.exceptions import UserError
from flux.present.terminal import err, out

_BIND = "127.0.0.1:8790"


@click.command()
@click.option("--bind", metavar="HOST:PORT", help=f"{_BIND} by default. Port 0 picks one.")
@click.option(
    "--out",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the site there for static hosting, and serve nothing.",
)
def docs(bind: str | None, folder: Path | None) -> None:
    """Serve the manual, the workbench and the slides, and print the address.

    Examples run only on loopback, in the browser that first opens that address.
    """
    if folder is None:
        _serve(_BIND if bind is None else bind)
    elif bind is None:
        from flux.surfaces.docs.site import site
        from flux.surfaces.docs.writing import write

        files = site()
        write(files, folder)
        out(f"Wrote {len(files)} files to {folder}")
    else:
        raise UserError("--out writes the site and --bind serves it; give one of them")


def _serve(bind: str) -> None:
    from flux.http import run_service
    from flux.surfaces.docs.server import serving

    async def until(stopping: asyncio.Event) -> None:
        async with serving(bind) as address:
            out(address)
            if address.endswith("/"):
                err("This is not on loopback, so examples can be edited but not run.", "yellow")
            err("Open that address in a browser. Ctrl-C stops the server.")
            await stopping.wait()

    run_service(until)
