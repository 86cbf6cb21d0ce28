"""A session's diff: each file that its operations changed, as first found and as it is now."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from flux.changes import AppendChange, Rewrite
from flux.envelope.diffs import diff
from flux.envelope.undo_snapshots import recall
from flux.exceptions import RunError
from flux.host.host import Host
from flux.journal.records import Record
from flux.ops.undo.chains import Link, chains
from flux.present.terminal import escape_control
from flux.services.chat.transcript import notice
from flux.services.chat.view import Diff, Entry
from flux.system.base import Contents


async def changes_of(host: Host, runs: Sequence[Sequence[Record]]) -> AsyncIterator[Entry]:
    touched: defaultdict[str, list[Link]] = defaultdict(list)
    for records in runs:
        for path, links in chains(records).items():
            touched[path] += links
    for path, links in sorted(touched.items()):
        try:
            copy = await host.system.copy(path)
            if copy and copy.content is None:
                raise RunError("it is too large")
            now = copy.content if copy else None
            if (first := _as_found(host, links, now)) == now:
                continue
            if b"\0" in (now or b""):
                raise RunError("it is binary")
            yield Diff(escape_control(diff([Contents(path, first, now)], host.secrets)))
        except RunError as error:
            yield notice(f"{path} cannot be compared: {error}", "warning")


def _as_found(host: Host, links: list[Link], now: bytes | None) -> bytes | None:
    content = now
    for link in reversed(links):
        match link.change:
            case Rewrite(before=None) | AppendChange(offset=None):
                content = None
            case Rewrite(before=before):
                content = recall(link.saved, before, host.secrets, host.store)
            case AppendChange(offset=offset):
                content = (content or b"")[:offset]
    return content
