"""A run's timeline as data. It has the steps that `flux show` has, in the same words."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from flux.journal import records as r
from flux.journal.views import queries
from flux.journal.views.by_step import StepRecords, step_of
from flux.media import without_data
from flux.models.prices import Price
from flux.present import summaries, usage
from flux.present.terminal import one_line
from flux.present.timeline import Timeline, laid_out, of_the_run, parts_of
from flux.values import Json


class Row(Struct, omit_defaults=True):
    """A line of the report, with its short `facts` and its long `parts`."""

    id: str
    time: str
    mark: str
    text: str
    step: str = ""
    agent: str = ""
    tags: list[str] = []
    """The filters that it passes."""
    facts: dict[str, str] = {}
    parts: dict[str, str] = {}


def rows(run: Timeline, diffs: Mapping[str, str], prices: Mapping[str, Price]) -> Iterator[Row]:
    """`diffs` are by step."""
    containers = {step[:n] for step in run.steps for n, char in enumerate(step) if char == "/"}
    echoes = _echoes(run)
    for index, record in enumerate(run.records):
        step, time = step_of(record), summaries.moment(record.at, "%H:%M:%S")
        if step is None or run.is_only_sign_of_cancelling(record):
            row = Row(f"{run.number}@{index}", time, *of_the_run(record))
            parts = _parts_of_run(record)
        elif record is run.anchors.get(step) and not run.is_routine(step):
            recorded, agent = run.steps[step], run.agents.tag(step).strip("[] ")
            row = Row(f"{run.number}/{step}", time, *run.outcome(step), step, agent)
            row.tags = _tags(run, step, is_container=step in containers)
            row.facts = _facts(run, step, prices)
            parts = _parts_of_step(recorded)
            if step in diffs:
                is_attempt = row.mark != "✓" and recorded.started and recorded.started.changes
                parts["attempted diff" if is_attempt else "diff"] = diffs[step]
        elif step == r.BACKGROUND and isinstance(record, r.Changed) and record.changes:
            text = f"in the background: {summaries.summary(record)}"
            row, parts = Row(f"{run.number}@{index}", time, "·", text, step), {"diff": diffs[step]}
        else:
            continue
        if row.mark in "✗!" and index not in echoes:
            row.tags.append("errors")
        row.text = one_line(row.text, 1000)
        row.facts = {"When": summaries.moment(record.at, "%Y-%m-%d %H:%M:%S"), **row.facts}
        row.parts = {name: laid_out(value) for name, value in parts.items()}
        yield row


def _echoes(run: Timeline) -> set[int]:
    """The indexes of the steps and endings that only pass on what went wrong in another step."""
    wrong = {
        step: recorded
        for step, recorded in run.steps.items()
        if recorded.went_wrong and not run.is_routine(step)
    }
    errors = {
        step: recorded.finished and recorded.finished.error for step, recorded in wrong.items()
    }
    passed_on = {
        step[:n]
        for step, error in errors.items()
        for n, char in enumerate(step)
        if char == "/" and error and errors.get(step[:n]) == error
    }
    refused = {
        each.step for each in run.records if isinstance(each, r.Spent) and each.receipt in wrong
    }
    passed_on |= {step for step in wrong if step.rpartition("/")[0] in refused}
    return {
        index
        for index, record in enumerate(run.records)
        if step_of(record) in passed_on
        or (isinstance(record, r.Closed) and record.failed_at in wrong)
    }


def _tags(run: Timeline, step: str, *, is_container: bool) -> list[str]:
    recorded = run.steps[step]
    tags = {
        "effects": recorded.started and not is_container,
        "approvals": recorded.asked
        or recorded.receipt
        or (recorded.started and recorded.started.unattended and not run.batch_receipt(step)),
        "models": recorded.finished and queries.is_model_call(recorded.finished),
    }
    return [name for name, applies in tags.items() if applies]


def _facts(run: Timeline, step: str, prices: Mapping[str, Price]) -> dict[str, str]:
    recorded = run.steps[step]
    first, finished = recorded.started or recorded.finished, recorded.finished
    facts = {
        "Took": finished and f"{finished.ms:,} ms",
        "Rule": first and first.rule,
        "Approval": run.approval(step, recorded),
    }
    if recorded.asked and isinstance(recorded.asked.request, r.Doubt):
        facts["In doubt"] = recorded.asked.request.why
    if recorded.answered:
        facts["Answer"] = summaries.answer(recorded.answered)
    match finished:
        case r.Finished(op=r.MODEL_CALL, value={"model": str(model)}):
            spent = usage.summed([finished], prices)
            used = (
                f"{n:,} {kind.removesuffix('_tokens')}" for kind, n in spent["usage"].items() if n
            )
            tokens = ", ".join(used).replace("_", " ")
            facts |= {"Model": model, "Tokens": tokens, "Cost": usage.cost_of(spent)}
    return {
        name: one_line(fact, 1000) for name, fact in facts.items() if isinstance(fact, str) and fact
    }


def _parts_of_step(recorded: StepRecords) -> dict[str, Json]:
    parts = parts_of(recorded)
    match recorded.asked:
        case r.Asked(request=r.Approval(actions)):
            if not recorded.call:
                parts["request"] = [{"op": a.op, "input": a.input, "rule": a.rule} for a in actions]
            # A lone call that went ahead has a diff of its own.
            if not recorded.started and (shown := "".join(action.diff or "" for action in actions)):
                parts["proposed diff"] = shown
    return {"result" if name == "value" else name: value for name, value in parts.items()}


def _parts_of_run(record: r.Record) -> dict[str, Json]:
    match record:
        case r.Opened():
            return {"inputs": without_data(record.inputs), "source": record.source}
        case r.Closed(error=str(error)):
            return {"error": error}
        case r.Closed() if record.result is not None:
            return {"result": record.result}
    return {}
