"""A session's diff: each file that its steps changed, as first found and as it is now."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from flux.changes import AppendChange, Rewrite, kind_of_hash
from flux.envelope.diffs import diff, with_renames_paired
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
            touched[path] += sorted(links, key=lambda link: link.began)
    files = []
    for path, links in sorted(touched.items()):
        try:
            copy = await host.system.copy(path, any_kind=any(link.of_any_kind for link in links))
            if copy and copy.content is None:
                raise RunError("it is too large")
            now = copy.content if copy and copy.kind != "folder" else None
            first = _as_found(host, links, now)
            mode = next((link.saved.mode for link in links if link.saved.mode is not None), None)
            if copy and mode not in (None, copy.mode) and None not in (first, now):
                yield notice(f"{path} has the mode {copy.mode:o}, and had {mode:o}")
            if first == now:
                continue
            if b"\0" in (now or b""):
                raise RunError("it is binary")
            files.append(Contents(path, first, now))
        except RunError as error:
            yield notice(f"{path} cannot be compared: {error}", "warning")
    for group in with_renames_paired(files):
        yield Diff(escape_control(diff(group, host.secrets)))


def _as_found(host: Host, links: list[Link], now: bytes | None) -> bytes | None:
    content = now
    whole = next(
        (n for n, link in enumerate(links) if isinstance(link.change, Rewrite)), len(links)
    )
    for link in reversed(links[: whole + 1]):
        match link.change:
            case Rewrite(before=None) | AppendChange(offset=None):
                content = None
            case Rewrite(before=before) if kind_of_hash(before) == "folder":
                content = None
            case Rewrite(before=before):
                content = recall(link.saved, before, host.secrets, host.store)
            case AppendChange(offset=offset):
                content = (content or b"")[:offset]
    return content
