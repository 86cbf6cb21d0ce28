"""Cuts secrets out of a file's bytes and puts them back, spelt and wrapped exactly as they were."""

import re
from collections.abc import Iterable, Mapping

from flux.exceptions import RunError
from flux.journal.saved import Reference
from flux.secrets.forms import unbroken
from flux.secrets.matcher import Span
from flux.values import hash_bytes

_BREAK = re.compile(rb"[\r\n]+")


def label(form: bytes) -> str:
    return hash_bytes(form)[:8]


def cut_out(data: bytes, spans: Iterable[Span]) -> tuple[bytes, tuple[Reference, ...]]:
    """`spans` are in the order of their starts, and may overlap."""
    kept, references, position = bytearray(), [], 0
    for start, end, secret in spans:
        if secret is None or end <= position:
            continue
        kept += data[position:start]
        found = _BREAK.finditer(data[max(start, position) : end])
        breaks = tuple((each.start(), each[0].decode()) for each in found)
        form, skip = label(unbroken(data[start:end])), len(unbroken(data[start:position]))
        references.append(Reference(len(kept), secret.name, form, skip, breaks))
        position = end
    return bytes(kept) + data[position:], tuple(references)


def fill_in(kept: bytes, references: Iterable[Reference], forms: Mapping[str, bytes]) -> bytes:
    """`forms` are the spellings of the secrets that are known now, by label."""
    data, position = bytearray(), 0
    for reference in references:
        if reference.form not in forms:
            raise RunError(
                f"it held the secret {reference.name}, whose value then is not known now,"
                " and this machine did not keep it"
            )
        spelt = bytearray(forms[reference.form][reference.skip :])
        for offset, line_break in reference.breaks:
            spelt[offset:offset] = line_break.encode()
        data += kept[position : reference.at] + spelt
        position = reference.at
    return bytes(data) + kept[position:]
