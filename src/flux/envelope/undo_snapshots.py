"""Saves a file for undo before an effect overwrites it, and reads it back, checking its hash.

The journal gets the file without its secrets, which are kept apart in `undo_secrets`.
An `AppendChange` destroys nothing, so an append reads nothing here.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress

from flux.changes import Rewrite, hash_of, kind_of_hash
from flux.envelope.operation import Call
from flux.envelope.services import RunServices
from flux.exceptions import RunError
from flux.journal.saved import Reference, Saved
from flux.journal.store import Store
from flux.journal.undo_secrets import undo_secrets_of
from flux.secrets.forms import forms_of
from flux.secrets.registry import SHORTEST, Secrets
from flux.system.base import Restore
from flux.values import MAX_VALUE_BYTES


async def save(call: Call) -> tuple[Saved, ...]:
    if not call.changes:
        return ()
    rewrites = [change for change in call.changes if isinstance(change, Rewrite) and change.before]
    return tuple([await _save(call, change) for change in rewrites])


def recall(saved: Saved, expected: str | None, secrets: Secrets, store: Store) -> bytes:
    """The bytes that have the `expected` hash. Raises `RunError` if it cannot give them."""
    if saved.content is None:
        raise RunError(f"it was too large to keep: the limit is {MAX_VALUE_BYTES:,} bytes")
    kept = b64decode(saved.content) if saved.binary else saved.content.encode()
    try:
        data = secrets.fill_in(kept, saved.secrets)
    except RunError:
        _register_kept(saved.secrets, secrets, store)
        data = secrets.fill_in(kept, saved.secrets)
    if hash_of(kind_of_hash(expected), data) != expected:
        raise RunError("its saved copy does not have the hash that was recorded")
    return data


async def _save(call: Call, change: Rewrite) -> Saved:
    action = call.operation.files.action(call) if call.operation.files else None
    copy = await call.run.system.copy(change.path, any_kind=isinstance(action, Restore))
    if copy is None:
        return Saved(change.path)
    loses_mode = change.after is None or (isinstance(action, Restore) and action.mode != copy.mode)
    mode = copy.mode if loses_mode else None
    # A file that has changed since the dry run is refused by the action itself.
    if copy.content is None or hash_of(copy.kind, copy.content) != change.before:
        return Saved(change.path, mode=mode)
    return saved_copy(call.run, change.path, copy.content, mode)


def saved_copy(run: RunServices, path: str, content: bytes, mode: int | None) -> Saved:
    """The content as the journal may hold it."""
    kept, references = run.secrets.cut_out(content)
    if references:
        undo_secrets_of(run.journal.store).keep(
            run.journal.session, _spellings(references, run.secrets)
        )
    if b"\0" not in kept:  # JSON spells a NUL in six bytes.
        with suppress(UnicodeDecodeError):
            return Saved(path, kept.decode(), False, references, mode)
    return Saved(path, b64encode(kept).decode(), True, references, mode)


def _spellings(references: Sequence[Reference], secrets: Secrets) -> dict[str, bytes]:
    """How each secret was spelt, by label. No spelling has a line break, so they go one a line."""
    labels = list(dict.fromkeys(reference.form for reference in references))
    one_a_line = [Reference(at, "", label) for at, label in enumerate(labels)]
    filled = secrets.fill_in(b"\n" * len(labels), one_a_line)
    return dict(zip(labels, filled.split(b"\n"), strict=False))


def _register_kept(references: Sequence[Reference], secrets: Secrets, store: Store) -> None:
    """Register the secrets that were kept for undo, so that no diff shows them."""
    names = {reference.form: reference.name for reference in references}
    for label, spelling in undo_secrets_of(store).find(names).items():
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            value = spelling.decode(encoding, errors="replace")
            if len(value) >= SHORTEST and spelling in forms_of(value):
                secrets.register(names[label], value)
