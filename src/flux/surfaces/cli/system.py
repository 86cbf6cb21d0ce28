"""`flux system`: lend this machine's files, processes and network to a Flux that runs elsewhere."""

import asyncio
import os
import signal
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path

import click
from msgspec.structs import replace

from flux.exceptions import ConfigurationError, UserError
from flux.present.terminal import err, out
from flux.secrets.registry import Secrets
from flux.settings.config import PROJECT_FILE, flux_home, load_config
from flux.system.local import LocalSystem

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.group()
def system() -> None:
    """Serve a workspace to a Flux that runs elsewhere."""


@system.command()
@click.option("--workspace", required=True, type=_FOLDER, metavar="DIR", help="What to serve.")
@click.option("--bind", required=True, metavar="HOST:PORT", help="Port 0 takes any free one.")
@click.option("--cert", type=_FILE, help="The TLS certificate, needed off loopback.")
@click.option("--key", type=_FILE, help="Its private key.")
@click.option("--no-sandbox", is_flag=True, help="Confine a command only if its client asks.")
@click.option("--sandbox-network", is_flag=True, help="Let confined commands use the network.")
def serve(
    workspace: Path,
    bind: str,
    cert: Path | None,
    key: Path | None,
    no_sandbox: bool,
    sandbox_network: bool,
) -> None:
    """Serve DIR to clients that have the token in FLUX_REMOTE_SYSTEM_TOKEN, and print the URL."""
    from flux.http.listener import tls_context
    from flux.surfaces.system_server.app import App, serving
    from flux.surfaces.system_server.bounds import Bounds
    from flux.surfaces.system_server.ledger import Ledger
    from flux.surfaces.system_server.service import Service
    from flux.system.remote import TOKEN_VARIABLE, wire

    token = os.environ.pop(TOKEN_VARIABLE, "").strip()  # So that no child can inherit it.
    if problem := wire.token_problem(token):
        raise ConfigurationError(problem)
    if (cert is None) != (key is None):
        raise UserError("--cert and --key go together")
    tls = tls_context(cert, key) if cert and key else None
    home = flux_home(os.environ)
    config = load_config(home, workspace)
    if config.untrusted:
        err(f"warning: until `flux trust` there, {PROJECT_FILE} can only narrow", "yellow")
    secrets = _secrets(config.secrets)
    sandbox = config.settings.sandbox
    sandbox = replace(sandbox, network=sandbox.network or sandbox_network)
    bounds = Bounds(replace(config.settings, sandbox=sandbox, no_sandbox=no_sandbox))
    new_system = partial(LocalSystem, workspace, hidden=(home, key) if key else (home,))

    async def until_signalled(service: Service) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(App(service, token), bind, tls) as url:
            if not no_sandbox and (problem := await new_system().sandbox_problem()):
                err(f"warning: commands will be refused: {problem}", "yellow")
            out(url)
            await stop.wait()

    name = sha256(os.fsencode(workspace)).hexdigest()[:16]
    with closing(Ledger.open(home / "deliveries" / f"{name}.sqlite")) as ledger:
        asyncio.run(until_signalled(Service(new_system, bounds, ledger, secrets)))


def _secrets(names: Iterable[str]) -> Secrets | None:
    values = {name: value for name in names if (value := os.environ.get(name, "").strip())}
    secrets = Secrets()
    secrets.register_all(values)
    return secrets if values else None
