"""`flux lsp`. Standard output carries the protocol and nothing else."""

from collections.abc import Mapping
from pathlib import Path

import click

from flux.envelope.operation import Operation
from flux.extras import from_extra
from flux.surfaces.cli.catalogue import operations_at
from flux.surfaces.cli.options import CliContext


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some clients add it.
def lsp() -> None:
    """Serve Flux-Lang to an editor, on standard input and output."""
    with from_extra("lsp", "flux lsp", "pygls"):
        from flux.surfaces.lsp.server import serve

    serve(_operations, CliContext(None, None).home)


def _operations(workspace: Path) -> Mapping[str, Operation]:
    context = CliContext(None, None)
    context.workspace = workspace
    return operations_at(context, context.config())
