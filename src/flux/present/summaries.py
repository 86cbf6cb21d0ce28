"""Records in a few words, for progress lines and timelines."""

import time
from collections.abc import Sequence

from flux.journal import records as r
from flux.journal.views import queries
from flux.journal.views.command_changes import changes_in_words, listed
from flux.present.terminal import one_line
from flux.values import Json, Object, count, excerpt, lines, to_text

_LONGEST_ARGUMENT = 60
_LAST_LINES = 5
_STOPPED = (-9, -15, 137, 143)  # The exit codes of SIGKILL and SIGTERM.


def call(op: str, input: Object) -> str:
    arguments = (f"{name}: {excerpt(value, _LONGEST_ARGUMENT)}" for name, value in input.items())
    return one_line(f"{op}({', '.join(arguments)})", 200)


def result(finished: r.Finished) -> str:
    if finished.error:
        return one_line(f"{finished.error.kind}: {finished.error.message}".split("\n")[0], 300)
    if finished.value is None and finished.note:  # As for an image, which is no value.
        return finished.note
    return _value(finished.value) + (f" ({finished.note})" if finished.note else "")


def has_failed(finished: r.Finished) -> bool:
    """Whether the step is an error, or a command that failed. One that was stopped has not."""
    match finished.value:
        case {"exit_code": int(code), "stdout": str(), "stderr": str()}:
            return code != 0 and not (finished.op == "proc.stop" and code in _STOPPED)
    return finished.error is not None


def last_output(finished: r.Finished) -> list[str]:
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


def model_call(finished: r.Finished) -> str:
    about, reply = finished.input or {}, finished.value
    parts = [f"stage={about.get('stage')}", f"round={about.get('round')}", f"wall={finished.ms}ms"]
    if finished.error:
        return " ".join([*parts, result(finished)])
    usage = reply["usage"]
    parts += [
        f"ttft={reply['first_token_ms'] or 0}ms",
        f"ops={len(about.get('tools', ()))}",
        f"schema={reply['schema_bytes']}B",
        f"calls={len(reply['calls'])}",
        f"tokens={usage['input_tokens']}+{usage['output_tokens']}",
        f"cached={usage.get('cache_read_tokens', 0) / (usage['input_tokens'] or 1):.0%}",
    ]
    return " ".join(parts)


def reply(finished: r.Finished) -> str:
    """What a model said and called, and what that took."""
    if finished.error:
        return f"model → {result(finished)}"
    value, usage = finished.value, finished.value["usage"]
    said = [excerpt(value["text"])] if value["text"] else []
    if value["calls"]:
        said.append(one_line(f"calls {', '.join(call['name'] for call in value['calls'])}", 120))
    cost = f"{usage['input_tokens']}+{usage['output_tokens']} tokens, {duration(finished.ms)}"
    return f"model → {' and '.join(said) or 'nothing'}  [{cost}]"


def answer(record: r.Answered) -> str:
    return f"{excerpt(record.value)} from {record.by} after {duration(record.waited_ms)}"


def receipt(record: r.Receipt) -> str:
    verb = "approved" if record.approved else "refused"
    waited = f" after {duration(record.waited_ms)}" if record.waited_ms else ""
    return one_line(
        f"{verb} by {record.by}{waited}" + (f": {record.reason}" if record.reason else "")
    )


def request(actions: Sequence[r.Action]) -> str:
    """The question that an approval of these actions answers."""
    return one_line(f"approve {_calls(actions)}?", 300)


def _calls(actions: Sequence[r.Action]) -> str:
    return one_line("; ".join(call(action.op, action.input) for action in actions), 300)


def summary(record: r.Record) -> str:
    """Any one record, on its own."""
    match record:
        case r.Opened():
            model = f" with {record.model}" if record.model else ""
            said = f"{record.mode} {excerpt(record.title)} by {record.caller}{model}"
            if origin := record.forked_from:
                said += f", forked from {origin.session}" + f" at {origin.step}" * bool(origin.step)
            return f"{said} in {record.workspace}"
        case r.Resumed():
            return f"resumed by {record.by} in {record.workspace}"
        case r.Closed():
            ending = record.error or (record.result is not None and excerpt(record.result))
            status = f"{record.status} by {record.by}" if record.by else record.status
            return one_line(f"{status}: {ending}" if ending else status, 400)
        case r.Decided(step=r.CANCELLED, by=str(by)):
            return one_line(f"cancelled by {by}")
        case r.Started():
            by = f", approved by {record.by}" if record.by else ""
            return f"{call(record.op, record.input)}  [{record.rule}{by}]"
        case r.Finished(op=r.MODEL_CALL):
            return model_call(record)
        case r.Finished():
            called = record.op if record.input is None else call(record.op, record.input)
            return f"{called} → {result(record)}"
        case r.Asked(request=r.Approval(actions)) | r.Frozen(actions=actions):
            return request(actions) if isinstance(record, r.Asked) else _calls(actions)
        case r.Asked(request=r.Question({"question": question} | question)):
            return f"ask {excerpt(to_text(question))}"
        case r.Changed():
            made = changes_in_words([record], record.step)
            put_back = f"put back {listed([*record.put_back])}" if record.put_back else ""
            return one_line("; ".join(filter(None, [made, put_back])) or "nothing", 400)
        case r.Answered():
            return answer(record)
        case r.Receipt(question=str(question)):
            return f"{request([r.Action(r.CONFIRM, {'message': question})])} → {receipt(record)}"
        case r.Receipt():
            return receipt(record)
        case r.Executed():
            tally = f"{record.done} done, {record.failed} failed, {record.skipped} skipped"
            return f"{tally}, in {record.duration_ms}ms"
    fields = queries.describe(record)
    return excerpt({key: fields[key] for key in fields if key not in ("kind", "at", "step")}, 200)


def duration(ms: int) -> str:
    minutes = ms // 60_000
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60}m"
    return f"{minutes}m {ms // 1000 % 60}s" if minutes else f"{ms / 1000:.1f}s"


def size(bytes: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if bytes >= scale:
            return f"{bytes / scale:.1f} {unit}"
    return count(bytes, "byte")


def moment(at: int, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at / 1000))
