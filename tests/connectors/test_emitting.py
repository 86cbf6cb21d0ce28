"""Emitted Flux is canonical and sound whatever the vendor wrote, and sends what the pack sends."""

import asyncio
import json
import random

import pytest

from flux import Flux
from flux.built_in import BUILT_IN
from flux.exceptions import InvalidValue
from flux.host.entrypoints import signatures
from flux.lang.check import check
from flux.lang.evaluate import compile_formula
from flux.lang.formatting import format_source
from flux.lang.grammar.statements import KEYWORDS
from flux.net.messages import Fetched
from flux.system.local import LocalSystem
from flux_connectors.building.emitter import flux_of
from flux_connectors.calling.request_builder import builder, prepared
from flux_connectors.inputs import input_schema
from flux_connectors.loading import load, shipped
from tests.support.connectors import defined, parameter, setting

SIGNATURES = signatures(BUILT_IN)
BITS = ["{", "}", "{{", "}}", "a", "{a}", "{{a}}", '"', '"""', "'", "\\", "\n", "\r", "\0", "\x1b"]
BITS += ["#", "$", " ", "é", "\u2028", "\u202e", "\U000e0001", "\n  return 1", "x" * 40]
NAMES = [*sorted(KEYWORDS), "true", "null", "and", "or", "not", "peek", "thing", "secret", "item"]
NAMES += ["settings", "concat", "url", "body", "value", "2fa", "$top", "a-b", "é", "description"]


def sound(source):
    program, problems = check(source, "kiln.flux", SIGNATURES)
    assert problems == [], source
    assert format_source(source, "kiln.flux", SIGNATURES) == source
    return program


@pytest.mark.parametrize("path", shipped(), ids=lambda path: path.stem)
def test_a_shipped_provider_is_canonical_and_passes_the_check(path):
    provider = load(path)
    module = "\n".join(flux_of(provider, each) for each in provider.operations)
    assert len(sound(module).declarations) == len(provider.operations)


def test_vendor_text_stays_text():
    rng = random.Random(1)
    for name in NAMES:
        text, label = ("".join(rng.choices(BITS, k=6)) for _ in "12")
        fixed = {label: [text, -1.5, True, {}], "z": text}
        body = [parameter("k", {"const": fixed}), parameter(name)]
        provider, operation = defined(
            {"description": text, "params": {"body": body, "query": [parameter("a", wire=label)]}},
            config=[setting(name, "query.pinned", default=text, required=False)],
        )
        op = sound(flux_of(provider, operation)).declarations[0]
        assert op.settings[0].value == text
        given = dict.fromkeys(input_schema(provider, operation)["properties"], "{a}")
        request = prepared(provider, operation).build(given, {name: None})
        assert json.loads(request.body) == {"k": fixed, name: "{a}"}


@pytest.mark.parametrize("id", ["read", "len", "return", "2fa-get", "-a", "a--b", "a-1e5", "ping"])
def test_any_id_gives_an_op_that_a_flow_can_call(id):
    source = flux_of(*defined({"id": id}))
    name = sound(source).declarations[0].name
    sound(f"{source}\nflow main\n  return {name}()\n")


def test_each_input_has_one_name_and_a_type():
    query = [parameter("page[size]", {"type": "integer"}), parameter("page_size"), parameter("id")]
    query.append(parameter("null", {"type": "array", "items": {"type": "boolean"}}))
    body = [parameter("kind", {"const": "x"})]
    params = {"path": [parameter("id", {})], "query": query, "body": body}
    provider, operation = defined({"path": "/{id}", "params": params})
    schema = input_schema(provider, operation)
    assert list(schema["properties"]) == ["id", "page_size_", "page_size", "id_", "null_"]
    assert schema["required"] == ["id"]
    assert "id: Any, page_size_?: Number, page_size?: String, id_?: String, null_?: List<Bool>" in (
        " ".join(flux_of(provider, operation).split())
    )


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("json", b'{"v":2,"a":{"b":[{"c":"x&y=\xc3\xa9"}]}}'),
        ("form", b"v=2&a.b%5B1%5D.c=x%26y%3D%C3%A9"),
    ],
)
def test_a_plain_flow_sends_what_the_pack_builds(tmp_path, encoding, body):
    params = {
        "path": [parameter("oven")],
        "query": [parameter(name, {}) for name in ("on", "n", "unset", "tags")],
        "header": [parameter("trace", wire="X-Trace"), parameter("X-Unset")],
        "body": [
            parameter("first", wire="a.b[0].c"),
            parameter("second", wire="a.b[1].c"),
            parameter("other", wire="d.e"),
            parameter("v", {"const": 2}),
        ],
        "body_encoding": encoding,
        "const_headers": {"Accept": "{oven}"},
    }
    provider, operation = defined(
        {"method": "POST", "path": "/ovens/{oven}", "params": params},
        const_headers={"accept": "*/*"},
    )
    given = {
        "oven": "é:1",
        "on": False,
        "n": 0,
        "tags": ["a b", 1],
        "trace": "t",
        "second": "x&y=é",
    }
    sent = []

    class Recording(LocalSystem):
        async def fetch(self, request):
            sent.append(request)
            return Fetched(200, {}, b"")

    flux = Flux(tmp_path, system=Recording(tmp_path, (), {}), assume_yes=True)
    source = f"{flux_of(provider, operation)}\nflow main\n  return kiln-get(%s)"
    assert asyncio.run(flux.run_flow(source % json.dumps(given))).error is None
    built = prepared(provider, operation).build(given, {})
    assert built.url == "https://kiln.example/v2/ovens/%C3%A9%3A1?on=false&n=0&tags=a%20b&tags=1"
    assert (built.body, built.headers["accept"]) == (body, "{oven}")
    assert [(each.url, each.headers, each.body) for each in sent] == [
        (built.url, built.headers, built.body)
    ]
    named = asyncio.run(flux.run_flow(source % json.dumps(given | {"n": {"$secret": "HOME"}})))
    assert "a query or a header cannot hold" in named.error


@pytest.mark.parametrize(
    "body",
    [
        'return read("a")',
        'write("a", "b")\n  return http.request(method: "GET", url: "u")',
        'return http.request(method: "GET", url: "u", timeout: 1)',
        'return http.request(method: "GET", url: read("a"))',
    ],
)
def test_flux_of_another_shape_is_refused(body):
    with pytest.raises(InvalidValue):
        builder(f"op a-b() -> Any\n  {body}\n")({}, {})


@pytest.mark.parametrize("fields", ['"a": {}, "a.b": 1', '"a.b": 1, "a": 1', '"a[0]": 1, "a.b": 1'])
def test_fields_that_conflict_cannot_be_nested(fields):
    with pytest.raises(InvalidValue, match="conflicts"):
        compile_formula(f"nest_fields({{{fields}}})")({})
