"""Process output as redacted text. A truncation is marked, and leaves no part of a secret."""

from flux.envelope.operation import Call, ValueWithNote
from flux.journal.records import DURING, Decided
from flux.ops.process.hosts import refused_hosts
from flux.ops.views import how_to_read
from flux.secrets.registry import Secrets
from flux.system.commands import Exit, Output
from flux.values import Json, Object

_SHOWN_HEAD = 8_000
_SHOWN_TAIL = 16_000
_SIGNALLED = range(129, 193)


def streams(exit: Exit, secrets: Secrets) -> Object:
    """`stdout` and `stderr`, redacted."""
    unfinished = exit.code is None or exit.code in _SIGNALLED or exit.timed_out
    return {
        "stdout": _text(exit.stdout, secrets, unfinished),
        "stderr": _text(exit.stderr, secrets, unfinished),
    }


def printed(exit: Exit, secrets: Secrets) -> str:
    """Its output and then its errors, redacted."""
    stdout, stderr = streams(exit, secrets).values()
    between = "\n" if stdout and stderr and not stdout.endswith("\n") else ""
    return f"{stdout}{between}{stderr}"


def noted(value: Json, exit: Exit, *notes: str) -> Json | ValueWithNote:
    """The value, with these notes and one for each stream that was cut."""
    cuts = [
        f"{output.omitted:,} bytes were cut from the middle of {name}"
        for name, output in (("stdout", exit.stdout), ("stderr", exit.stderr))
        if output.omitted
    ]
    note = "; ".join(filter(None, [*cuts, refused_hosts(exit), *notes]))
    return ValueWithNote(value, note) if note else value


def shortened(text: str, *, is_recorded: bool = True) -> str:
    """Both ends of redacted text. If the journal has all of it, `read_result` gives the rest."""
    rest = len(text) - _SHOWN_HEAD - _SHOWN_TAIL
    if rest <= 0:
        return text
    how = (
        how_to_read(text, _SHOWN_HEAD)
        if is_recorded
        else "to see them, make the command print less"
    )
    return f"{text[:_SHOWN_HEAD]}\n[{rest:,} characters not shown; {how}]\n{text[-_SHOWN_TAIL:]}"


def for_error(call: Call, text: str) -> str:
    """Redacted output, shortened for an error. For a model, what is cut is recorded first."""
    short = shortened(text, is_recorded=call.site.use is not None)
    if call.site.use and short != text:
        call.run.journal.append(Decided(call.site.step_of(f"{DURING}/output"), {"stdout": text}))
    return short


def lines_after(position: int, output: Output, text: str) -> str:
    """The lines of a stream's redacted `text` that have grown since that byte.

    The stream is redacted whole and then cut, so a secret that spans the position stays masked.
    """
    new = len(output.head) + output.omitted + len(output.tail) - position
    if new <= 0:
        return ""
    line_ends = output.head.count(b"\n", position) + output.tail[-new:].count(b"\n")
    if output.omitted and new > len(output.tail):
        line_ends += 2  # Those around the count of the bytes cut.
    return "\n".join(text.split("\n")[-line_ends - 1 :])


def view(value: Object, arguments: Object) -> str:
    if value.get("running"):
        status = "still running"
    elif value["exit_code"] is None:
        status = "ended"
    else:
        status = f"exit code {value['exit_code']}"
    sections = (
        f"{name}:\n{shortened(value[name])}" for name in ("stdout", "stderr") if value[name]
    )
    return "\n".join([status, *sections])


def _text(output: Output, secrets: Secrets, unfinished: bool) -> str:
    head, tail = output.head.decode(errors="replace"), output.tail.decode(errors="replace")
    if output.omitted:
        head, tail = secrets.redact_cut(head, tail)
        head += f"\n[{output.omitted:,} bytes cut]\n"
    if unfinished:
        return secrets.redact_cut(head + tail, "")[0]
    return str(secrets.redact(head + tail))
