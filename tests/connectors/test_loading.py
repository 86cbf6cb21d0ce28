"""Definitions, as their authors write them and get them wrong."""

import copy
import random
import tomllib

import pytest
import tomlkit

from flux_connectors.loading import FaultyDefinition, load, read, read_all

KILN = """
id = "kiln"
authority = "example.kiln.api"
api_version = 2
base_url = "https://{studio}.kiln.example/v2"
default_auth = [{ credentials = ["kiln.key"] }]
const_headers = { Kiln-Version = 3 }
verify = "kiln-oven-list"
services = [{ name = "default", legacy = true }, { name = "shop", base_url = "{origin}/api" }]
auth = [
  { name = "kiln.key", scheme = { header = { name = "X-Key", prefix = "Key " } }, env = ["KEY"] },
  { name = "kiln.login", scheme = "basic", env = ["PASSWORD"], user_env = ["USER"] },
  { name = "kiln.signing", scheme = "signing", env = ["SIGNING"] },
]
events = [{ name = "fired", when = { "oven.hot" = true } }]

[[config]]
name = "studio"
label = "Studio"
help = "The first label of your address"
binds = "endpoint.studio"
also_binds = ["header.X-Studio"]

[[config]]
name = "origin"
service = "shop"
label = "Shop"
help = "Its address"
binds = "endpoint.origin"
format = "origin"
approval = "operator"

[[config]]
name = "all"
label = "All ovens"
help = "Whether to hear of them all"
binds = "channel.live.query.all"
required = false
default = false
choices = [{ value = true, label = "Yes" }, { value = false, label = "No" }]

[[operations]]
id = "kiln-oven-list"
method = "GET"
path = "/ovens"
direction = "read"
risk = "low"
idempotency = "idempotent"
params.query = [{ name = "since", schema = { type = "string", default = 2020-01-02 } }]
quirks.pagination.page = { page_param = "page", max_pages = 3 }

[[operations]]
id = "kiln-firing-start"
method = "POST"
path = "/ovens/{ovenId}/firings"
direction = "write"
risk = "high"
idempotency = "non_idempotent"
params.path = [{ name = "oven", wire = "ovenId", required = true, schema = { type = "string" } }]
params.body = [
  { name = "peak", wire = "curve[0].peak", required = true, schema = { type = "integer" } },
  { name = "hold", wire = "curve[1].hold", schema = { type = "number" } },
]

[[channels]]
name = "live"
transport = "socket"
events = ["fired"]
connect = { path = "/live", query = { v = 2 } }

[[channels]]
name = "hook"
transport = "webhook"
events = ["fired"]
payload = { oven = "oven.id" }
[channels.verification.hmac]
algorithm = "sha256"
encoding = "hex"
header = "X-Signature"
secret = "kiln.signing"
signed = "{timestamp}.{body}"
timestamp = { source = "header", name = "X-Time" }
tolerance = "5m"
"""
START, LIST = "operations[kiln-firing-start]", "operations[kiln-oven-list]"
HMAC = "channels[hook].verification.hmac"
HIGH, HOOK = 'risk = "high"', 'transport = "webhook"'
FAULTS = [
    ('wire = "ovenId"', "wire = 3", f"{START}.params.path[0].wire", "must be text, not 3"),
    ("verify =", "verfy =", "verfy", "did you mean 'verify'?"),
    ('prefix = "Key "', 'prefx = "Key "', "auth[kiln.key].scheme.header.prefx", "'prefix'"),
    ('direction = "write"', "", f"{START}.direction", "required: one of read, write"),
    ('"POST"', '"post"', f"{START}.method", "did you mean 'POST'?"),
    ('scheme = "signing"', 'scheme = "sign"', "auth[kiln.signing].scheme", "or a table"),
    (HOOK, 'transport = "hook"', "channels[hook].transport", "'webhook'"),
    (HIGH, 'risk = "low"', f"{START}.risk", "never `low`"),
    ('"non_idempotent"', '"idempotent"', f"{START}.idempotency", "a write is"),
    ('"non_idempotent"', '"conditional"', f"{START}.repeatable_because", "24 characters"),
    (HIGH, f'{HIGH}\nrepeatable_because = "x"', f"{START}.repeatable_because", "only a"),
    (HIGH, f'{HIGH}\nsemantic_effects = ["money"]', f"{START}.risk", "`destructive`"),
    (HIGH, f"{HIGH}\nproduces_credential = true", f"{START}.produces_credential", "compiled"),
    (HIGH, f'{HIGH}\nservice = "shp"', f"{START}.service", "'shop'"),
    (HIGH, f"{HIGH}\nparams.body_schema = {{}}", f"{START}.params.body_schema", "excludes"),
    ('"/ovens"', '"ovens"', f"{LIST}.path", "start with '/'"),
    ('"/ovens"', '"/ovens/{id}"', f"{LIST}.path", "fills {id}"),
    ("curve[1].hold", "curve[2].hold", f"{START}.params.body[1].wire", "gap"),
    ("curve[1].hold", "curve.hold", f"{START}.params.body[1].wire", "already a list"),
    ('"number"', '"float"', f"{START}.params.body[1].schema", "not a valid JSON Schema"),
    ('type = "number"', '"$ref" = "x.json"', f"{START}.params.body[1].schema", "JSON Schema"),
    ('"string", default', '"array", default', f"{LIST}.params.query[0].schema", "never a list"),
    ("header.X-Studio", "query.since", f"{LIST}.params.query[0].name", "cannot be an input"),
    ("max_pages = 3", "max_pages = 0", f"{LIST}.quirks.pagination.page.max_pages", "1 or more"),
    ('verify = "kiln-oven-list"', 'verify = "kiln-firing-start"', "verify", "is a write"),
    ("Kiln-Version = 3", 'x-key = "a"', "const_headers.x-key", "authenticates"),
    ("Kiln-Version = 3", 'A = "a\\nb"', "const_headers.A", "newline"),
    ("Kiln-Version = 3", 'A = "{kiln.key}"', "const_headers.A", "credential"),
    ('"Key "', '"Key"', "auth[kiln.key].scheme.header.prefix", "run into"),
    (', user_env = ["USER"]', "", "auth[kiln.login].user_env", "required"),
    ('["kiln.key"]', '["kiln.signing"]', "default_auth[0].credentials", "never sent"),
    (", legacy = true", "", "services[default].legacy", "beside named"),
    ("example/v2", "example/{v}", "base_url", "binds endpoint.v"),
    ("https://{studio}", "https://me@{studio}", "base_url", "user"),
    ('approval = "operator"', "", "config[origin].approval", "operator"),
    ("required = false", "", "config[all].default", "required = false"),
    ("default = false", "default = 7", "config[all].default", "one of true, false"),
    ('label = "Studio"', 'label = "S"\nsecret = true', "config[studio].secret", "false"),
    ('name = "hook"', 'name = "fired"', "channels[fired].name", "events[fired]"),
    (HOOK, f'{HOOK}\ninterval = "1m"', "channels[hook].interval", "only a poll"),
    ('"5m"', '"2h"', f"{HMAC}.tolerance", "at most 1h"),
    ('tolerance = "5m"', "", f"{HMAC}.tolerance", "exactly when"),
    ("{timestamp}.{body}", "{timestamp}", f"{HMAC}.signed", "must cover"),
    ('secret = "kiln.signing"', 'secret = "kiln.key"', f"{HMAC}.secret", "`signing`"),
    (
        HOOK,
        HOOK + '\nreply = { operation = "kiln-firing-start", bind = { oven = "oven" } }',
        "channels[hook].reply.bind",
        "required input 'peak'",
    ),
]


def saved(folder, text, name="kiln.toml"):
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def problems(path):
    with pytest.raises(FaultyDefinition) as raised:
        load(path)
    assert {each.file for each in raised.value.problems} == {str(path)}
    return raised.value.problems


def test_a_sound_definition_loads_alike_however_it_was_saved(tmp_path):
    loaded = read(saved(tmp_path, KILN))
    assert loaded.warnings == ()
    assert (loaded.provider.api_version, loaded.provider.config[2].default) == ("2", "false")
    assert loaded.provider.operations[0].params.query[0].schema["default"] == "2020-01-02"
    assert read(saved(tmp_path, "\ufeff" + KILN.replace("\n", "\r\n"))) == loaded


@pytest.mark.parametrize(("old", "new", "key", "words"), FAULTS)
def test_a_fault_is_told_once_at_its_key(tmp_path, old, new, key, words):
    [problem] = problems(saved(tmp_path, KILN.replace(old, new)))
    assert problem.key == key
    assert words in problem.message


def test_faults_of_shape_and_of_sense_are_told_together(tmp_path):
    text, chosen = KILN, [FAULTS[index] for index in (0, 1, 2, 4, 7, 15, 17, 29, 40)]
    for old, new, _, _ in chosen:
        text = text.replace(old, new)
    assert {each.key for each in problems(saved(tmp_path, text))} == {each[2] for each in chosen}


def test_a_key_without_effect_gets_a_warning(tmp_path):
    text = KILN.replace(HIGH, HIGH + "\nquirks.rate_limit = { requests = 5, per_seconds = 1 }")
    warnings = read(saved(tmp_path, f"graphs = []\n{text}")).warnings
    assert [each.key for each in warnings] == ["graphs", f"{START}.quirks.rate_limit"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id =\xa0'a'", "not valid TOML: Invalid value (at line 1, column 5); found U+00A0"),
        ("a = nan", "not a finite number"),
        ("a = " + "[" * 5000, "nested"),
        ("a" + ".a" * 200 + " = 1", "nested"),
        (b"\n# \xe9", "line 2 is not UTF-8"),
        ("#" * (5 << 20), "limit of 4 MiB"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, words):
    [problem] = problems(saved(tmp_path, content))
    assert words in problem.message


def test_files_cannot_share_an_id_and_each_ones_problems_are_told(tmp_path):
    first = saved(tmp_path, KILN, "a.toml")
    assert list(read_all([tmp_path, first])) == ["kiln"]
    saved(tmp_path, KILN, "b.toml")
    saved(tmp_path, KILN.replace('id = "kiln"', 'id = "forge"'), "c.toml")
    with pytest.raises(FaultyDefinition) as raised:
        read_all([tmp_path, tmp_path / "d.toml"])
    told = [(each.file[-6:], each.key) for each in raised.value.problems]
    assert told == [
        ("b.toml", "id"),
        ("c.toml", f"{LIST}.id"),
        ("c.toml", f"{START}.id"),
        ("d.toml", ""),
    ]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_any_value_anywhere_gives_a_provider_or_problems(tmp_path):
    chance, sound, refused = random.Random(1), tomllib.loads(KILN), 0
    for _ in range(25):
        document = copy.deepcopy(sound)
        for table, key in chance.sample(list(places(document)), 3):
            table[key] = chance.choice([1, 1.5, True, "", "{", [], [1], [[]], {}, {"0": {}}])
        try:
            load(saved(tmp_path, tomlkit.dumps(document)))
        except FaultyDefinition as error:
            refused += all(each.key for each in error.problems)
    assert refused > 20


def test_a_condition_that_would_hold_always_or_never_is_told(tmp_path):
    file = tmp_path / "kiln.toml"
    file.write_text(KILN.replace('"oven.hot" = true', "oven.hot = true"))
    with pytest.raises(FaultyDefinition, match=r'when.oven: .* as in "oven.hot"'):
        load(file)
    file.write_text(KILN.replace('"oven.hot" = true', '"oven..hot" = true'))
    with pytest.raises(FaultyDefinition, match="must be a dotted path"):
        load(file)
    file.write_text(KILN.replace('{ "oven.hot" = true }', '"it is hot"'))
    assert any("never comes" in each.message for each in read(file).warnings)
