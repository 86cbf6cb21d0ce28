"""Redaction of the server's own secrets from a process's output. A client could not mask them."""

import signal

from msgspec.structs import replace

from flux.secrets.registry import Secrets
from flux.system.commands import Exit, Output

# Half a character at a cut would keep a secret's other half from being recognised.
_STRAY_BYTES = bytes(range(0x80, 0x100)).decode("ascii", "surrogateescape")


def redacted(exit: Exit, secrets: Secrets) -> Exit:
    unfinished = exit.code is None or exit.timed_out or 0 < exit.code - 128 < signal.NSIG
    return replace(
        exit,
        stdout=_stream(exit.stdout, secrets, unfinished),
        stderr=_stream(exit.stderr, secrets, unfinished),
    )


def _stream(output: Output, secrets: Secrets, unfinished: bool) -> Output:
    def to_its_end(text: str) -> str:
        if unfinished:
            return secrets.redact_cut(text.rstrip(_STRAY_BYTES), "")[0]
        return str(secrets.redact(text))

    if not output.omitted:
        whole = output.head + output.tail
        masked = _bytes(to_its_end(_text(whole)))
        return output if masked == whole else Output(masked)
    head, tail = secrets.redact_cut(
        _text(output.head).rstrip(_STRAY_BYTES), _text(output.tail).lstrip(_STRAY_BYTES)
    )
    return Output(_bytes(head), output.omitted, _bytes(to_its_end(tail)))


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
