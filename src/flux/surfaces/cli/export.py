"""`flux export`. What it writes has been redacted again, with the secrets that are known now."""

import asyncio
from pathlib import Path

import click

from flux.envelope.secret_files import register_secret_files
from flux.exceptions import UserError
from flux.host.host import Host
from flux.journal.records import Opened, Resumed
from flux.journal.store import RunInfo
from flux.journal.stores.verification import Verdict
from flux.journal.views import queries
from flux.present.terminal import err
from flux.secrets.registry import Secrets
from flux.settings.config import load_config
from flux.settings.file_io import replace_text
from flux.surfaces.cli.audit import audited, summary
from flux.surfaces.cli.completion import session_argument
from flux.surfaces.cli.options import CliContext, context_options
from flux.surfaces.report.page import page
from flux.surfaces.report.public_chain import Chain, lines_of
from flux.surfaces.report.summary import report
from flux.system.local import LocalSystem

_MASKED_AGAIN = (
    "warning: secrets that were not known when it ran have been masked,"
    " so the export does not match a head that `flux verify` printed"
)


@click.command()
@session_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="NAME.html for the page, or NAME.jsonl for the records.",
)
@context_options
def export(context: CliContext, session: str, output: Path) -> None:
    """Write a session as one redacted, self-contained page, for a review."""
    suffix = output.suffix.lower()
    if suffix not in (".html", ".jsonl"):
        raise UserError(f"cannot export to {output}: the name must end in .html or .jsonl")
    with audited(context, session) as (infos, verdict):
        replace_text(output, _text(context, infos, verdict, is_page=suffix == ".html"))
        err(f"wrote {output}")


def _text(context: CliContext, infos: list[RunInfo], verdict: Verdict, *, is_page: bool) -> str:
    store = context.store
    runs = [
        (queries.live_status(store, info), store.records(info.session, info.run)) for info in infos
    ]
    starts = [each for _, records in runs for each in records if isinstance(each, Opened | Resumed)]
    secrets = asyncio.run(_secrets(context, starts))
    if is_page:
        shown = report(infos[0].session, runs, secrets, context.config().settings.prices)
        shown["facts"]["Seals"] = summary(verdict)
        if verdict.problems:
            shown["statuses"] = [("failed", "not verified"), *shown["statuses"]]
        return page(shown)
    stored = [records for _, records in runs]
    lines = list(lines_of(stored, secrets))
    if not verdict.problems:  # A chain would vouch for a forgery.
        if lines != list(lines_of(stored, Secrets())):
            err(_MASKED_AGAIN, "yellow")
        chain = Chain()
        lines = [chain.add(line) for line in lines]
        err(f"head: {chain.head()}", "dim")
    return "".join(f"{line}\n" for line in lines)


async def _secrets(context: CliContext, starts: list[Opened | Resumed]) -> Secrets:
    """Those of a run that began now where the session was last, and of its other workspaces."""
    folders = [Path(name) for name in dict.fromkeys(start.workspace for start in reversed(starts))]
    unread = {start.remote.url for start in starts if isinstance(start, Opened) and start.remote}
    for name in sorted(unread | {str(folder) for folder in folders if not folder.is_dir()}):
        err(f"warning: the secret files of {name} are out of reach, and were not read", "yellow")
    folders = [*filter(Path.is_dir, folders)] or [context.workspace]
    async with Host.configured(folders[0], store=context.store) as host:
        for folder in folders:
            policy = load_config(context.home, folder).policy
            await register_secret_files(LocalSystem(folder), policy, host.secrets)
        return host.secrets
