"""The server's side of Bedrock's ConverseStream. It shares no code with the codec or the signer."""

import hmac
import json
import re
import struct
import tempfile
from functools import cache
from hashlib import sha256
from itertools import count
from urllib.parse import quote, unquote
from zlib import crc32

from tests.support import files, refusals, wires

ACCESS_KEY = "AKIDSTANDIN"
REGION = "us-east-1"
_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/(\d{{8}}/{REGION}/bedrock/aws4_request), "
    r"SignedHeaders=([a-z0-9;-]+), Signature=(\w+)"
)


def frame(payload, headers):
    block = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(block) + len(payload), len(block))
    message = lengths + crc32(lengths).to_bytes(4) + block + payload
    return message + crc32(message).to_bytes(4)


@cache
def _home():
    return tempfile.TemporaryDirectory(prefix="aws-home-")


@cache
def _request_shape():
    from botocore.session import Session

    service = Session().get_service_model("bedrock-runtime")
    return service.operation_model("ConverseStream").input_shape


def _pieces(text):
    size = max(7, len(text) // 50)
    return [text[at : at + size] for at in range(0, len(text), size)]


class Bedrock:
    content_type = "application/vnd.amazon.eventstream"

    def __init__(self, model="stand-in"):
        self.path = f"/model/{quote(model, safe='')}/converse-stream"

    def env(self, origin, key):
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": key,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": origin,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": f"{_home().name}/config",
            "AWS_SHARED_CREDENTIALS_FILE": f"{_home().name}/credentials",
        }

    def authorized(self, headers, key, body=None):
        """Without the `body`, the hash that the request states for it is taken on trust."""
        given = headers.get("authorization", "")
        if not (match := _AUTHORIZATION.fullmatch(given)):
            return given == f"Bearer {key}"
        scope, signed, signature = match.groups()
        names = signed.split(";")
        if {"host", *(n.lower() for n in headers if n.lower().startswith("x-amz-"))} - set(names):
            return False
        digest = headers.get("x-amz-content-sha256") if body is None else sha256(body).hexdigest()
        listed = "".join(f"{name}:{headers[name]}\n" for name in names)
        canonical = sha256(f"POST\n{quote(self.path)}\n\n{listed}\n{signed}\n{digest}".encode())
        statement = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{canonical.hexdigest()}"
        derived = f"AWS4{key}".encode()
        for part in (*scope.split("/"), statement):
            derived = hmac.digest(derived, part.encode(), "sha256")
        return derived.hex() == signature

    def error(self, message):
        return {"message": message}

    def validate(self, request):
        from botocore.validate import ParamValidator

        require = wires.require
        report = ParamValidator().validate({"modelId": "stand-in", **request}, _request_shape())
        require(not report.has_errors(), report.generate_report())
        require(request.get("messages"), "messages must not be empty")
        calls, waiting, documents = [], [], []
        for number, message in enumerate(request["messages"]):
            require(message["role"] == ("user", "assistant")[number % 2], "roles must alternate")
            blocks = message["content"]
            require(blocks, "content must not be empty")
            results = [b["toolResult"]["toolUseId"] for b in blocks if "toolResult" in b]
            require(sorted(waiting) == sorted(results), "each call needs one result right after it")
            leading = blocks[: len(results)]
            require(all("toolResult" in block for block in leading), "results must come first")
            files.bedrock_blocks(blocks, documents)
            for block in blocks:
                self._validate_block(block)
            made = [block["toolUse"] for block in blocks if "toolUse" in block]
            calls += made
            waiting = [call["toolUseId"] for call in made]
        require(not waiting, "each call needs one result right after it")
        tools = [tool["toolSpec"] for tool in request.get("toolConfig", {}).get("tools", ())]
        require(tools or not calls, "toolConfig must be defined when using toolUse and toolResult")
        for tool in tools:
            refusals.tool_schema(tool["inputSchema"]["json"])
            refusals.claude_property_names(tool["inputSchema"]["json"])
        if output := request.get("outputConfig", {}).get("textFormat"):
            refusals.claude_strict_schema(json.loads(output["structure"]["jsonSchema"]["schema"]))
        inference = request.get("inferenceConfig", {})
        refusals.bedrock_options(
            unquote(self.path.split("/")[2]),
            max_tokens=inference.get("maxTokens", 1),
            input_bytes=len(json.dumps(request["messages"])),
            sampling={"temperature", "topP"} & inference.keys(),
            forced=bool({"any", "tool"} & set(request.get("toolConfig", {}).get("toolChoice", ()))),
            enforced=bool(output),
        )
        offered, ids = [tool["name"] for tool in tools], [call["toolUseId"] for call in calls]
        for word in (*offered, *ids, *(call["name"] for call in calls)):
            require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", word), f"bad tool name or id {word!r}")
        require(len(set(offered)) == len(offered), "tool names must be unique")
        require(len(set(ids)) == len(ids), "tool call ids must be unique")

    def _validate_block(self, block):
        match block:
            case {"text": text} | {"toolResult": {"content": [{"text": text}]}}:
                wires.require(text.strip(), "content must not be empty")
            case {"toolUse": {"input": arguments}}:
                wires.require(isinstance(arguments, dict), "input must be an object")
            case {"reasoningContent": {"reasoningText": thought}}:
                signed = thought.get("signature") == wires.sign("aws", thought["text"])
                wires.require(signed, "reasoning has a bad signature")

    def event(self, kind, **fields):
        # The service pads each event with a field `p`, which is not in its model.
        payload = json.dumps({**fields, "p": "abcdefgh"}, ensure_ascii=False).encode()
        return frame(
            payload,
            {":event-type": kind, ":content-type": "application/json", ":message-type": "event"},
        )

    def exception(self, kind, message):
        payload = json.dumps(self.error(message)).encode()
        return frame(payload, {":exception-type": kind, ":message-type": "exception"})

    def block(self, index, start, deltas):
        if start:
            yield self.event("contentBlockStart", contentBlockIndex=index, start=start)
        for delta in deltas:
            yield self.event("contentBlockDelta", contentBlockIndex=index, delta=delta)
        yield self.event("contentBlockStop", contentBlockIndex=index)

    def stream(self, reply):
        yield self.event("messageStart", role="assistant")
        text, calls = reply.get("text", ""), reply.get("calls", ())
        indexes = count()
        if thought := reply.get("thought"):
            parts = [{"text": piece} for piece in _pieces(thought)]
            parts.append({"signature": wires.sign("aws", thought)})
            yield from self.block(next(indexes), None, [{"reasoningContent": p} for p in parts])
        if text:
            yield from self.block(next(indexes), None, [{"text": piece} for piece in _pieces(text)])
        for call in calls:
            start = {"toolUse": {"toolUseId": call["id"], "name": call["name"]}}
            deltas = [{"toolUse": {"input": piece}} for piece in ["", *_pieces(call["arguments"])]]
            yield from self.block(next(indexes), start, deltas)
        if "error" in reply:
            kind = "throttlingException" if reply.get("transient") else "validationException"
            yield self.exception(kind, reply["error"])
            return
        reason = {"length": "max_tokens", "refusal": "content_filtered"}.get(reply.get("finish"))
        yield self.event("messageStop", stopReason=reason or ("tool_use" if calls else "end_turn"))
        usage = {
            "inputTokens": 50,
            "cacheWriteInputTokens": 20,
            "cacheReadInputTokens": 30,
            "outputTokens": 10,
            "totalTokens": 110,
        }
        yield self.event("metadata", usage=usage, metrics={"latencyMs": 1})


BEDROCK = Bedrock()
