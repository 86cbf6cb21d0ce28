"""Redaction of records for export. Each is redacted whole, as an excerpt could split a secret."""

import msgspec
from msgspec.structs import replace

from flux.exceptions import UserError
from flux.journal.records import MODEL_CALL, Changed, Finished, Record, Started
from flux.journal.saved import Saved
from flux.media import without_data
from flux.secrets.registry import Secrets

_ORDINARY = (
    "cannot export: a secret's value is also part of the records' own format, "
    "so masking it would break them; give that secret a less ordinary value"
)


def redacted(record: Record, secrets: Secrets) -> Record:
    """Of a file that was kept for undo, only the path is left, and of a message's its hash."""
    if isinstance(record, Started | Changed) and record.saved:
        record = replace(record, saved=tuple(Saved(saved.path) for saved in record.saved))
    if isinstance(record, Changed):
        record = replace(record, written=())
    match record:  # A reply is a plain object, whose keys no conversion checks.
        case Finished(value={"usage": dict(usage)} as reply) if record.op == MODEL_CALL:
            if secrets.redact(keys := [*reply, *usage]) != keys:
                raise UserError(_ORDINARY)
    fields = without_data(msgspec.json.decode(msgspec.json.encode(record)))
    masked = secrets.redact(fields)
    try:
        return record if masked == fields else msgspec.convert(masked, type(record))
    except msgspec.ValidationError:
        raise UserError(_ORDINARY) from None
