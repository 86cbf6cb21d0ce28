"""The mock's replies to the model-backed operations: valid, and made from the input alone."""

import re

from flux.models.base import ASKED_BY, ModelRequest
from flux.models.mock.schema_examples import example_of
from flux.values import Json, Object, count, excerpt, to_json, to_text

DISCLAIMER = "I am Flux's mock model: offline, and following fixed rules."

_MOST_ITEMS = 3


def operation_reply(request: ModelRequest) -> str | None:
    """The reply, unless the request is part of a conversation."""
    match request.extra.get(ASKED_BY):
        case ("ai.reason", {"ask": ask, "labels": [_, *_] as labels}):
            return _label(ask, labels)
        case ("ai.reason", {"ask": ask}):
            return f"{DISCLAIMER} I cannot reason about {excerpt(ask, 200)}."
        case ("ai.rewrite", {"text": text}):
            return f"{DISCLAIMER} The text is unchanged:\n\n{text}"
        case ("compact", {"text": text}):
            return f"{DISCLAIMER} I cannot summarize. It began: {excerpt(text, 200)}"
        case (name, arguments) if request.output_schema:
            return to_json(_answer(name, arguments, request.output_schema))
    return None


def _answer(name: str, arguments: Object, schema: Object) -> Json:
    match name:
        case "ai.extract":
            item = schema["properties"]["items"]["items"]
            return {"items": [example_of(item, part, schema) for part in _parts(arguments["from"])]}
        case "ai.rank":
            wanted = _words(arguments.get("by", ""))
            shared = [len(wanted & _words(item)) for item in arguments["items"]]
            return {"order": sorted(range(len(shared)), key=lambda index: -shared[index])}
        case "ai.judge":
            return {
                "choice": "uncertain",
                "reasons": [f"{DISCLAIMER} I cannot judge {excerpt(arguments['claim'], 200)}."],
                "evidence": _parts(arguments.get("evidence")),
            }
        case "synth":
            claims = _parts(arguments["claims"])
            return {
                "status": "partial" if claims else "unanswered",
                "summary": f"{DISCLAIMER} I only quote {count(len(claims), 'claim')}.",
                "evidence": claims,
                "gaps": ["The mock weighs no claim."],
                "risks": [],
            }
    return example_of(schema, DISCLAIMER)


def _label(question: str, labels: list[str]) -> str:
    mentioned = (
        label
        for label in labels
        if re.search(rf"(?<!\w){re.escape(label)}(?!\w)", question, re.IGNORECASE)
    )
    return next(mentioned, labels[0])


def _parts(value: Json) -> list[str]:
    """The first few items of a list, or lines of anything else."""
    if value is None:
        return []
    parts = map(to_text, value) if isinstance(value, list) else to_text(value).splitlines()
    return [part.strip()[:200] for part in parts if part.strip()][:_MOST_ITEMS]


def _words(value: Json) -> set[str]:
    return set(re.findall(r"\w+", to_text(value).casefold()))
