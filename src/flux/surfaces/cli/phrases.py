"""Records in a few words, for progress lines and timelines."""

import time

from flux.journal.records import Executed, Finished, Receipt
from flux.surfaces.cli.terminal import one_line
from flux.values import Json, Object, count, excerpt, lines

_LONGEST_ARGUMENT = 60
_LAST_LINES = 5


def call(op: str, input: Object) -> str:
    arguments = (f"{name}: {excerpt(value, _LONGEST_ARGUMENT)}" for name, value in input.items())
    return one_line(f"{op}({', '.join(arguments)})", 200)


def result(finished: Finished) -> str:
    if finished.error:
        return one_line(f"{finished.error.kind}: {finished.error.message}".split("\n")[0], 300)
    return _value(finished.value) + (f" ({finished.note})" if finished.note else "")


def last_output(finished: Finished) -> list[str]:
    """The end of what went with a failure: an error's later lines, or a failed process's output."""
    match finished.error, finished.value:
        case None, {"exit_code": int(code), "stdout": str(out), "stderr": str(err)} if code:
            text = out + err
        case error, _:
            text = error.message.partition("\n")[2] if error else ""
    return [one_line(line, 200) for line in text.strip().splitlines()[-_LAST_LINES:]]


def _value(value: Json) -> str:
    if isinstance(value, dict) and value.keys() == {"exit_code", "stdout", "stderr"}:
        return f"exit {value['exit_code']}"
    if isinstance(value, list):
        return count(len(value), "item")
    if isinstance(value, str):
        return count(len(lines(value)), "line") if "\n" in value else one_line(value, 80)
    return excerpt(value)


def model_call(finished: Finished) -> str:
    about, reply = finished.input or {}, finished.value
    parts = [f"stage={about.get('stage')}", f"round={about.get('round')}", f"wall={finished.ms}ms"]
    if finished.error:
        return " ".join([*parts, result(finished)])
    parts += [
        f"ttft={reply['first_token_ms'] or 0}ms",
        f"ops={len(about.get('tools', ()))}",
        f"schema={reply['schema_bytes']}B",
        f"calls={len(reply['calls'])}",
        f"tokens={reply['usage']['input_tokens']}+{reply['usage']['output_tokens']}",
    ]
    return " ".join(parts)


def receipt(record: Receipt) -> str:
    verb = "approved" if record.approved else "refused"
    waited = f" after {record.waited_ms / 1000:.1f}s" if record.waited_ms else ""
    return one_line(
        f"{verb} by {record.by}{waited}" + (f": {record.reason}" if record.reason else "")
    )


def batch(record: Executed) -> str:
    tally = f"{record.done} done, {record.failed} failed, {record.skipped} skipped"
    return f"{tally}, in {record.duration_ms}ms"


def moment(at: int, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at / 1000))
