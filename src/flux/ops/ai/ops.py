"""The operations that ask the run's model for one opinion. None gives an answer of the wrong type.

Each is a container, so that every call it makes, a repair too, is a `model.call` in the journal.
"""

from collections.abc import Callable

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import InvalidValue
from flux.journal.records import Finished
from flux.ops.ai.schemas import closed, item_schema, list_of
from flux.values import Json, Object, excerpt, to_json, to_text

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_VERDICT = closed(choice=_TEXT, reasons=_TEXTS, evidence=_TEXTS)
_SYNTHESIS = closed(
    status=_TEXT | {"enum": ["answered", "partial", "unanswered"]},
    summary=_TEXT,
    evidence=_TEXTS,
    gaps=_TEXTS,
    risks=_TEXTS,
)


async def _reason(call: Call) -> str:
    task = call.arguments["ask"]
    if labels := call.arguments.get("labels"):
        task += f"\n\nAnswer with exactly one of these, and nothing else: {', '.join(labels)}"
    text = await _text(call, task, _sections("context", call.arguments.get("ctx")))
    if (recorded := call.run.journal.find(Finished, call.site.step)) and recorded.value == text:
        return text  # 0.1.0 gave a label as the model spelt it.
    meant = [label for label in labels or () if _bare(label) == _bare(text)]
    return str(meant[0]) if len(meant) == 1 else text


def _bare(label: str) -> str:
    """Without the letter case, quotes, emphasis and full stop that a model may add."""
    return label.strip(" \t\r\n\"'`*.!").casefold()


async def _rewrite(call: Call) -> str:
    style = call.arguments.get("style", "clear and plain")
    task = f"Rewrite the text, keeping its meaning. Give only the new text.\nStyle: {style}"
    return await _text(call, task, {"text": call.arguments["text"]})


async def _extract(call: Call) -> Json:
    wanted = call.arguments.get("ask", "the items that it holds")
    task = f"Extract from the source: {wanted}\nInvent nothing. If there is none, list none."
    schema = list_of("items", item_schema(call.arguments.get("schema")))
    answer = await _object(call, task, _sections("source", call.arguments["from"]), schema)
    return answer["items"]


async def _rank(call: Call) -> Json:
    items = call.arguments["items"]
    if len(items) < 2:
        return items
    every = f"each index from 0 to {len(items) - 1} exactly once"

    def check(answer: Object) -> None:
        if sorted(answer["order"]) != list(range(len(items))):
            raise InvalidValue(f"the order must hold {every}, but is {excerpt(answer['order'])}")

    task = (
        f"Rank the items, best first, by: {call.arguments.get('by', 'importance')}\nGive {every}."
    )
    listed = "\n".join(f"{index}: {to_json(item)}" for index, item in enumerate(items))
    schema = list_of("order", {"type": "integer"})
    answer = await _object(call, task, {"items": listed}, schema, check)
    return [items[int(index)] for index in answer["order"]]


async def _judge(call: Call) -> Object:
    task = (
        "Judge the claim. `choice` is supported, refuted or uncertain, unless the claim sets out"
        " choices of its own. Give your `reasons`, and quote the `evidence` that they rest on."
    )
    data = {"claim": call.arguments["claim"]}
    data |= _sections("evidence", call.arguments.get("evidence"))
    return await _object(call, task, data, _VERDICT)


async def _synth(call: Call) -> Object:
    task = (
        "Combine the claims into one `summary`, adding nothing to them. List the `evidence` that"
        " it rests on, the `gaps` in what is known, and the `risks` of relying on it."
    )
    if "format" in call.arguments:
        task += f"\nThe summary's format: {call.arguments['format']}"
    if call.arguments.get("cite"):
        task += "\nIn the summary, cite the source of each claim that names one."
    return await _object(call, task, _sections("claims", call.arguments["claims"]), _SYNTHESIS)


async def _text(call: Call, task: str, data: Object) -> str:
    from flux.ops.ai.ask import Consultation

    return await Consultation(call, task, data).text()


async def _object(
    call: Call,
    task: str,
    data: Object,
    schema: Object,
    check: Callable[[Object], None] = lambda answer: None,
) -> Object:
    from flux.ops.ai.ask import Consultation

    return await Consultation(call, task, data, schema).answer(check)


def _sections(name: str, value: Json) -> Object:
    """A value as named data. A context pack gives one section for each of its members."""
    match value:
        case None:
            return {}
        case {"name": pack, "purpose": purpose, "members": dict(members), "dropped": list(dropped)}:
            about = [f"Context pack {pack}: {purpose}" if purpose else f"Context pack {pack}"]
            if dropped:
                about.append(f"Left out to fit its budget: {', '.join(map(to_text, dropped))}")
            return {name: "\n".join(about)} | {f"{name}.{key}": members[key] for key in members}
    return {name: value}


def _opinion(model_calls: int, **fields: Json) -> Operation:
    return Operation(
        container=True, effects=frozenset({"model"}), model_calls=model_calls, **fields
    )


OPERATIONS = (
    _opinion(
        1,
        name="ai.reason",
        description="Ask the model a question, and give its answer.",
        schema=parameters(
            ask=typed("string", "The question.", minLength=1),
            ctx=optional(None, "A context pack, or any other value to answer from."),
            labels=optional("array", "The answers to choose one from.", items=_TEXT),
        ),
        returns="string",
        perform=_reason,
    ),
    _opinion(
        2,
        name="ai.extract",
        description="Have the model list the items that a text or a value holds.",
        schema=parameters(
            **{"from": typed(None, "What to extract from.")},
            ask=optional("string", "What to extract."),
            schema=optional(None, "One item: a JSON Schema, fields with type words, or prose."),
        ),
        returns="array",
        perform=_extract,
    ),
    _opinion(
        2,
        name="ai.rank",
        description="Have the model put items in order, best first.",
        schema=parameters(
            items=typed("array", "The items."), by=optional("string", "What makes one better.")
        ),
        returns="array",
        perform=_rank,
    ),
    _opinion(
        2,
        name="ai.judge",
        description="Have the model judge a claim. Gives {choice, reasons, evidence}.",
        schema=parameters(
            claim=typed(None, "The claim."), evidence=optional(None, "What to judge it by.")
        ),
        returns="object",
        perform=_judge,
    ),
    _opinion(
        1,
        name="ai.rewrite",
        description="Have the model rewrite a text.",
        schema=parameters(
            text=typed("string", "The text."), style=optional("string", "How it should read.")
        ),
        returns="string",
        perform=_rewrite,
    ),
    _opinion(
        2,
        name="synth",
        description="Have the model combine claims into {status, summary, evidence, gaps, risks}.",
        schema=parameters(
            claims=typed(None, "The claims."),
            format=optional("string", "The form of the summary."),
            cite=optional("boolean", "Whether the summary names its sources."),
        ),
        returns="object",
        perform=_synth,
    ),
)
