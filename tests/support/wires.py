"""The server's side of each wire. It shares no code with the codecs, so it can judge them."""

import json
import re
from hashlib import sha256
from itertools import count

from tests.support import files, refusals
from tests.support.refusals import Invalid, require


def sse(data, event=None):
    name = f"event: {event}\n" if event else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def sign(signer, thought):
    return sha256(f"{signer}:{thought}".encode()).hexdigest()


def _require_signed(signer, thought, signature):
    require(signature == sign(signer, thought), "reasoning has a bad signature")


def _error_type(reply, transient):
    return transient if reply.get("transient") else "invalid_request_error"


def _pieces(text):
    size = max(7, len(text) // 50)
    return [text[at : at + size] for at in range(0, len(text), size)]


def _require_text(text):
    require(isinstance(text, str) and text.strip(), "content must not be empty")


def _require_names(offered, called):
    for name in (*offered, *called):
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"bad tool name {name!r}")
    require(len(set(offered)) == len(offered), "tool names must be unique")


def _require_ids(ids, pattern):
    for id in ids:
        require(re.fullmatch(pattern, id), f"bad tool call id {id!r}")
    require(len(set(ids)) == len(ids), "tool call ids must be unique")


def _require_answers(calls, results):
    require(
        sorted(calls) == sorted(results),
        f"each call needs exactly one result right after it: calls {calls}, results {results}",
    )


class Anthropic:
    path = "/v1/messages"

    def env(self, origin, key):
        return {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": origin}

    def authorized(self, headers, key):
        keyed = headers["x-api-key"] == key or headers["authorization"] == f"Bearer {key}"
        return keyed and headers["anthropic-version"]

    def error(self, message, kind="api_error"):
        return {"type": "error", "error": {"type": kind, "message": message}}

    def validate(self, request):
        require(request.get("max_tokens"), "max_tokens is required")
        require(request["messages"], "messages must not be empty")
        calls, waiting = [], []
        for number, message in enumerate(request["messages"]):
            require(message["role"] == ("user", "assistant")[number % 2], "roles must alternate")
            blocks = message["content"]
            require(blocks, "content must not be empty")
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
            _require_answers(waiting, results)
            leading = blocks[: len(results)]
            require(all(b["type"] == "tool_result" for b in leading), "results must come first")
            for block in blocks:
                self._validate_block(block)
            made = [block for block in blocks if block["type"] == "tool_use"]
            calls += made
            waiting = [call["id"] for call in made]
        _require_answers(waiting, [])
        tools = request.get("tools", [])
        require(tools or not (calls or "tool_choice" in request), "tools must be defined")
        _require_names([tool["name"] for tool in tools], [call["name"] for call in calls])
        _require_ids([call["id"] for call in calls], r"[A-Za-z0-9_-]+")
        for tool in tools:
            refusals.tool_schema(tool["input_schema"])
            refusals.claude_property_names(tool["input_schema"])
            if tool.get("strict"):
                refusals.claude_strict_schema(tool["input_schema"])
        if output := request.get("output_config", {}).get("format"):
            refusals.claude_strict_schema(output["schema"])
        refusals.claude_options(
            request["model"],
            max_tokens=request["max_tokens"],
            input_bytes=len(json.dumps(request["messages"])),
            sampling={"temperature", "top_p"} & request.keys(),
            forced=request.get("tool_choice", {}).get("type") in ("any", "tool"),
            enforced=bool(output),
        )

    def _validate_block(self, block):
        match block["type"]:
            case "text":
                _require_text(block["text"])
            case "image" | "document":
                files.anthropic_block(block)
            case "tool_result" if isinstance(block["content"], list):
                for inner in block["content"]:
                    self._validate_block(inner)
            case "tool_result":
                _require_text(block["content"])
            case "tool_use":
                require(isinstance(block["input"], dict), "input must be an object")
            case "thinking":
                _require_signed("anthropic", block["thinking"], block["signature"])

    def event(self, kind, **fields):
        return sse({"type": kind, **fields}, kind)

    def block(self, index, start, deltas):
        yield self.event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield self.event("content_block_delta", index=index, delta=delta)
        yield self.event("content_block_stop", index=index)

    def stream(self, reply):
        usage = {
            "input_tokens": 50,
            "cache_creation_input_tokens": 20,
            "cache_read_input_tokens": 30,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "stand-in"}
        yield self.event("message_start", message={**message, "content": [], "usage": usage})
        yield self.event("ping")
        text, calls = reply.get("text", ""), reply.get("calls", ())
        indexes = count()
        if thought := reply.get("thought"):
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(thought)]
            deltas.append({"type": "signature_delta", "signature": sign("anthropic", thought)})
            start = {"type": "thinking", "thinking": "", "signature": ""}
            yield from self.block(next(indexes), start, deltas)
        if text:
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
            yield from self.block(next(indexes), {"type": "text", "text": ""}, deltas)
        for call in calls:
            start = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
            start |= call.get("extra", {})
            pieces = ["", *_pieces(call["arguments"])]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield from self.block(next(indexes), start, deltas)
        if "error" in reply:
            yield sse(self.error(reply["error"], _error_type(reply, "overloaded_error")), "error")
            return
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.get("finish"))
        yield self.event(
            "message_delta",
            delta={"stop_reason": reason or ("tool_use" if calls else "end_turn")},
            usage={"output_tokens": 10, "output_tokens_details": {"thinking_tokens": 4}},
        )
        yield self.event("message_stop")


class OpenAI:
    path = "/v1/chat/completions"

    def env(self, origin, key):
        return {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{origin}/v1"}

    def authorized(self, headers, key):
        return headers["authorization"] == f"Bearer {key}"

    def error(self, message, kind="server_error"):
        return {"error": {"message": message, "type": kind, "code": None}}

    def validate(self, request):
        require(request["messages"], "messages must not be empty")
        calls, waiting, results = [], [], []
        for message in request["messages"]:
            if isinstance(message["content"], list):
                files.chat_parts(message)
            elif not message.get("tool_calls") or message["content"] is not None:
                _require_text(message["content"])
            for detail in message.get("reasoning_details", ()):
                _require_signed("openai", detail["text"], detail["signature"])
            if message["role"] == "tool":
                results.append(message["tool_call_id"])
                continue
            _require_answers(waiting, results)
            require(message.get("tool_calls") != [], "tool_calls must not be empty")
            made = message.get("tool_calls", [])
            calls += made
            waiting, results = [call["id"] for call in made], []
        _require_answers(waiting, results)
        _require_ids([call["id"] for call in calls], r".{1,40}")
        for call in calls:
            self._validate_arguments(call["function"]["arguments"])
        self._validate_tools(request, [call["function"]["name"] for call in calls])
        require(len(request.get("tools", ())) <= 128, "Invalid 'tools': array too long")
        refusals.openai_options(request, request.get("reasoning_effort"))
        if output := request.get("response_format", {}).get("json_schema"):
            refusals.openai_output(output)

    def _validate_arguments(self, arguments):
        try:
            require(isinstance(json.loads(arguments), dict), "arguments must be an object")
        except ValueError:
            raise Invalid("arguments must be JSON") from None

    def _validate_tools(self, request, called):
        tools = [tool.get("function", tool) for tool in request.get("tools", [])]
        if not tools:
            for key in ("tools", "tool_choice", "parallel_tool_calls"):
                require(key not in request, f"{key} needs at least one tool")
        _require_names([tool["name"] for tool in tools], called)
        for tool in tools:
            refusals.tool_schema(tool["parameters"])
            if tool.get("strict"):
                refusals.openai_strict_schema(tool["parameters"])

    def event(self, choices, **fields):
        chunk = {"id": "chat_1", "object": "chat.completion.chunk", "created": 0}
        return sse({**chunk, "model": "stand-in", "choices": choices, **fields})

    def delta(self, finish_reason=None, **delta):
        return self.event([{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def stream(self, reply):
        yield self.delta(role="assistant", content="")
        if thought := reply.get("thought"):
            pieces = [{"text": piece} for piece in _pieces(thought)]
            for piece in (*pieces, {"signature": sign("openai", thought)}):
                yield self.delta(reasoning_details=[{"type": "reasoning.text", "index": 0} | piece])
        for delta in reply.get("deltas", ()):
            yield self.delta(**delta)
        for piece in _pieces(reply.get("text", "")):
            yield self.delta(content=piece)
        calls = reply.get("calls", ())
        for index, call in enumerate(calls):
            start = {"index": index, "id": call["id"], "type": "function"} | call.get("extra", {})
            function = {"name": call["name"], "arguments": ""}
            yield self.delta(tool_calls=[{**start, "function": function}])
            for piece in _pieces(call["arguments"]):
                yield self.delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        if "error" in reply:
            yield sse(self.error(reply["error"], _error_type(reply, "server_error")))
            return
        reason = {"length": "length", "refusal": "content_filter"}.get(reply.get("finish"))
        yield self.delta(reason or ("tool_calls" if calls else "stop"))
        usage = {
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "total_tokens": 110,
            "prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
            "completion_tokens_details": {"reasoning_tokens": 4},
        }
        yield self.event([], usage=usage)
        yield b"data: [DONE]\n\n"


class Responses(OpenAI):
    path = "/v1/responses"

    def validate(self, request):
        require(request.get("store") is False, "store must be false")
        require(request["input"], "input must not be empty")
        calls, waiting, results = [], [], []
        for item, following in zip(request["input"], [*request["input"][1:], {}], strict=True):
            if item["type"] == "function_call_output":
                results.append(item["call_id"])
                if isinstance(item["output"], list):
                    files.responses_parts(item["output"])
                continue
            if results or item.get("role") in ("user", "developer"):
                _require_answers(waiting, results)
                waiting, results = [], []
            match item["type"]:
                case "function_call":
                    self._validate_arguments(item["arguments"])
                    calls.append(item)
                    waiting.append(item["call_id"])
                case "reasoning":
                    signature = item.get("encrypted_content")
                    _require_signed("codex", item["summary"][0]["text"], signature)
                    leads = following.get("role", following.get("type"))
                    require(leads in ("assistant", "function_call", "reasoning"), "lone reasoning")
                case _ if isinstance(item["content"], list):
                    files.responses_parts(item["content"])
                case _:
                    _require_text(item["content"])
        _require_answers(waiting, results)
        _require_ids([call["call_id"] for call in calls], r".{1,64}")
        self._validate_tools(request, [call["name"] for call in calls])
        for name in ("stop", "seed", "frequency_penalty", "presence_penalty"):
            require(name not in request, f"Unknown parameter: '{name}'")
        refusals.openai_options(request, request.get("reasoning", {}).get("effort"))
        if output := request.get("text", {}).get("format"):
            refusals.openai_output(output)

    def event(self, kind, **fields):
        return sse({"type": f"response.{kind}", "sequence_number": 0, **fields}, f"response.{kind}")

    def item(self, index, whole, blank, events=()):
        yield self.event("output_item.added", output_index=index, item=whole | blank)
        for kind, fields in events:
            yield self.event(kind, output_index=index, item_id=whole["id"], **fields)
        yield self.event("output_item.done", output_index=index, item=whole)

    def _items(self, reply):
        if thought := reply.get("thought"):
            summary = [{"type": "summary_text", "text": thought}]
            whole = {"type": "reasoning", "id": "rs_1", "summary": summary}
            yield whole | {"encrypted_content": sign("codex", thought)}, {"summary": []}, []
        if text := reply.get("text"):
            part = {"type": "output_text", "text": text, "annotations": []}
            whole = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            events = [("content_part.added", {"content_index": 0, "part": part | {"text": ""}})]
            for piece in _pieces(text):
                delta = {"content_index": 0, "delta": piece, "logprobs": []}
                events.append(("output_text.delta", delta))
            yield whole | {"content": [part]}, {"content": []}, events
        for number, call in enumerate(reply.get("calls", ())):
            whole = call | {"type": "function_call", "id": f"fc_{number}", "call_id": call["id"]}
            whole |= whole.pop("extra", {})
            deltas = [{"delta": piece} for piece in _pieces(call["arguments"])]
            yield whole, {"arguments": ""}, [("function_call_arguments.delta", d) for d in deltas]

    def stream(self, reply):
        response = {"id": "resp_1", "object": "response", "created_at": 0, "model": "stand-in"}
        yield self.event("created", response=response | {"status": "in_progress", "output": []})
        response["output"] = []
        for index, (whole, blank, events) in enumerate(self._items(reply)):
            yield from self.item(index, whole, blank, events)
            response["output"].append(whole)
        if "error" in reply:
            error = {"code": _error_type(reply, "server_error"), "message": reply["error"]}
            yield self.event("failed", response=response | {"status": "failed", "error": error})
            return
        response["usage"] = {
            "input_tokens": 100,
            "output_tokens": 10,
            "total_tokens": 110,
            "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
            "output_tokens_details": {"reasoning_tokens": 4},
        }
        reasons = {"length": "max_output_tokens", "refusal": "content_filter"}
        if reason := reasons.get(reply.get("finish")):
            response["incomplete_details"] = {"reason": reason}
        status = "incomplete" if reason else "completed"
        yield self.event(status, response=response | {"status": status})
