"""The schemas and options that real servers answer with a 400. It shares no code with Flux.

A stand-in plays every server that speaks its wire, so it refuses what any of them refuses.
"""

import re

import jsonschema_rs

_CLAUDE_LIMITS = {
    "claude-3-haiku": 4_096,
    "claude-3-5-": 8_192,
    "claude-opus-4-1": 32_000,
    "claude-sonnet-4-2025": 64_000,
    "-4-5": 64_000,
    "claude-": 128_000,
}
_STRUCTURE = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const"),
    *("anyOf", "$ref", "$defs", "title", "description", "format", "pattern"),
}
_OPENAI_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
}


class Invalid(Exception):
    """The vendor would answer this request with a 400."""


def require(condition, problem):
    if not condition:
        raise Invalid(problem)


def _parts(schema):
    require(isinstance(schema, dict), f"Unrecognized schema: {schema}")
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [p for key in ("anyOf", "oneOf", "allOf", "prefixItems") for p in schema.get(key, ())]
    if "items" in schema:
        inner.append(schema["items"])
    if isinstance(schema.get("additionalProperties"), dict):
        inner.append(schema["additionalProperties"])
    for part in inner:
        yield from _parts(part)


def tool_schema(schema):
    require(jsonschema_rs.meta.is_valid(schema), "JSON schema is invalid")
    combined = schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
    require(
        schema.get("type") == "object" and not combined,
        "schema must have type 'object' and no 'oneOf'/'anyOf'/'allOf' at the top level",
    )
    definitions = [f"#/$defs/{name}" for name in schema.get("$defs", ())]
    for part in _parts(schema):
        require("array" not in part.get("type", ()) or "items" in part, "array missing items")
        require("$ref" not in part or part["$ref"] in definitions, "Unsupported ref")
        if pattern := part.get("pattern"):
            anchored = pattern[0] == "^" and pattern[-1] == "$"
            require(anchored, "Pattern must start with '^' and end with '$'")
            require(not re.search(r"\\[dwsbDWS]|\(\?", pattern), "failed to parse grammar")
        require(part.get("maxLength", 0) < 2_000, "failed to parse grammar")
        require(part.get("maximum", 0) < 2**63, "min_value or max_value must be set")


def claude_property_names(schema):
    for name in (name for part in _parts(schema) for name in part.get("properties", ())):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")


def _strict_parts(schema, keywords):
    parts = list(_parts(schema))
    for part in parts:
        require(part.keys() <= keywords, f"{part.keys() - keywords} is not supported")
        require(part.keys() & {"type", "anyOf", "$ref"}, "schema must have a 'type' key")
        require("$ref" not in part or len(part) == 1, "$ref cannot have keywords")
        require("anyOf" not in part or "type" not in part, "anyOf cannot have a type")
        if "object" in part.get("type", ()):
            require(part.get("additionalProperties") is False, "a strict schema must be closed")
    return parts


def _optional(part):
    return set(part.get("properties", ())) - set(part.get("required", ()))


def claude_strict_schema(schema):
    parts = _strict_parts(schema, _STRUCTURE | {"default"})
    for name, definition in schema.get("$defs", {}).items():
        references = [part.get("$ref") for part in _parts(definition)]
        require(f"#/$defs/{name}" not in references, "recursive schemas are not supported")
    require(sum(len(_optional(part)) for part in parts) <= 24, "too many optional parameters")
    unions = [part for part in parts if "anyOf" in part or isinstance(part.get("type"), list)]
    require(len(unions) <= 16, "too many parameters with union types")


def openai_strict_schema(schema):
    for part in _strict_parts(schema, _STRUCTURE | _OPENAI_BOUNDS):
        require(not _optional(part), "a strict schema must require every property")


def openai_output(output):
    tool_schema(output["schema"])
    if output.get("strict"):
        openai_strict_schema(output["schema"])


def claude_options(model, *, max_tokens, input_bytes, sampling, forced, enforced):
    if "claude-" not in model:
        return
    limit = next(limit for name, limit in _CLAUDE_LIMITS.items() if name in model)
    require(max_tokens <= limit, f"max_tokens: {max_tokens} > {limit}")
    if re.search(r"claude-3|-4-(1|2025)", model):
        require(input_bytes // 4 + max_tokens <= 200_000, "input and max_tokens exceed the limit")
        require(not enforced, "this model does not support output format")
    elif re.search(r"-4-[56]", model):
        require(len(sampling) < 2, "`temperature` and `top_p` cannot both be specified")
    else:
        require(not sampling, "`temperature` is deprecated for this model")
    if re.search(r"(opus|sonnet|fable|mythos)-5-\d", model):
        require(not forced, 'tool_choice: type "tool" and "any" are not supported for this model')


def bedrock_options(model, **options):
    claude_options(model, **options)
    if "meta.llama" in model:
        require(not options["forced"], "This model doesn't support the toolConfig.toolChoice field")


def attachments(request, replies):
    """Gemini wants back the fields of a call, and DeepSeek the reasoning that led to one."""
    made = {call["id"]: (reply, call) for reply in replies for call in reply["calls"]}
    for message in request.get("messages") or request["input"]:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        for returned in [message, *blocks, *message.get("tool_calls", ())]:
            id = returned.get("call_id", returned.get("id"))
            if id not in made or "output" in returned:
                continue
            reply, call = made[id]
            owed = call.get("extra", {})
            require(owed.items() <= returned.items(), f"a function call lacks {[*owed]}")
            thought = "".join(d.get("reasoning_content", "") for d in reply.get("deltas", ()))
            if thought and "tool_calls" in message:
                kept = message.get("reasoning_content") == thought
                require(kept, "The `reasoning_content` must be passed back")


def openai_options(request, effort):
    model = request["model"]
    if model.startswith("gpt-4"):
        require(not effort, "reasoning effort is not supported with this model")
        require(not request.get("include"), "Encrypted content is not supported with this model")
    elif re.match(r"gpt-[56]|o\d", model):
        default = "none" if re.fullmatch(r"gpt-5\.[1-4](-mini|-nano)?", model) else "medium"
        sampling = ["temperature", "top_p", "frequency_penalty", "presence_penalty"]
        for name in ["stop"] if (effort or default) == "none" else ["stop", *sampling]:
            require(name not in request, f"Unsupported parameter: '{name}'")
