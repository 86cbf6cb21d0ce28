import asyncio
import json
import re
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from lsprotocol import types as lsp

from flux.built_in import BUILT_IN
from flux.host.entrypoints import signatures
from flux.lang.ide import completions
from flux.surfaces.lsp.answers import Answers, Known
from tests.support.editor import editing

ROOT = Path(__file__).parents[2]
SAVED = 'op greet(who: String)\n  description "Greets [you](x)"\n  return who\n'
WIDE = '\ufeffflow a(p: Any)\r\n  x = ["é😀\u2028\f", raed(p), p]\r\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lsp").resolve()
    (folder / "work/.flux/ops").mkdir(parents=True)
    (folder / "work/.flux/ops/greet.flux").write_text(SAVED)
    (folder / "home").mkdir()
    plugin = json.dumps(["touch", str(folder / "started")])
    (folder / "home/config.toml").write_text(f"[plugins.tracker]\ncommand = {plugin}\n")
    return folder


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def editor(folder, run):
    stack = AsyncExitStack()
    yield run(stack.enter_async_context(editing(folder / "work", folder / "home")))
    run(stack.aclose())


@pytest.fixture
def ask(editor, run):
    """Writes the text, and sends a request about the place of its `|`, if it has one."""

    async def request(method, text, **more):
        editor.write(text.replace("|", ""))
        if "|" in text:
            rows = text.partition("|")[0].split("\n")
            more["position"] = lsp.Position(len(rows) - 1, len(rows[-1].encode("utf-16-le")) // 2)
        params = lsp.METHOD_TO_TYPES[f"textDocument/{method}"][2](text_document=editor.file, **more)
        return await editor.protocol.send_request_async(f"textDocument/{method}", params)

    return lambda method, text, **more: run(request(method, text, **more))


def test_diagnostics_follow_the_typing(editor, run):
    text = 'flow a\n  raed("é")\n'
    for end in range(len(text) + 1):
        editor.write(text[:end])
    (problem,) = run(editor.problems())
    assert (str(problem.range), problem.severity) == ("1:2-1:6", lsp.DiagnosticSeverity.Error)
    assert "did you mean 'read'" in problem.message
    editor.write(text.replace("raed", "read"))
    assert run(editor.problems()) == []


def test_saved_ops_are_known_anew_on_saving_and_no_plugin_starts(editor, run, folder):
    editor.write('flow a\n  greet("x")\n  wave("x")\n')
    assert [str(problem.range) for problem in run(editor.problems())] == ["2:2-2:6"]
    (folder / "work/.flux/ops/wave.flux").write_text(SAVED.replace("greet", "wave"))
    editor.text_document_did_save(lsp.DidSaveTextDocumentParams(editor.file))
    assert run(editor.problems()) == []
    assert not (folder / "started").exists()


def test_a_client_that_counts_bytes_is_served_despite_a_broken_config(tmp_path, run):
    (tmp_path / "config.toml").write_text("[oops")

    async def session():
        async with editing(tmp_path, tmp_path, "utf-8") as editor:
            editor.write(WIDE)
            return await editor.problems(), editor.shown

    (problem,), (warning,) = run(session())
    assert str(problem.range) == "1:21-1:25"
    assert "config.toml" in warning


@pytest.mark.parametrize(
    ("encoding", "call", "parameter"), [("utf-8", 21, 10), ("utf-16", 16, 8), ("utf-32", 15, 8)]
)
def test_positions_are_in_the_clients_units(encoding, call, parameter):
    answers, known = Answers("a", WIDE, encoding), Known(signatures(BUILT_IN), {}, {})
    assert str(answers.diagnostics(known)[0].range) == f"1:{call}-1:{call + 4}"
    found = answers.definition(lsp.Position(1, call + 9), known)
    assert str(found.range) == f"0:{parameter}-0:{parameter + 1}"
    item = answers.completion(lsp.Position(1, call + 2), known)[0]
    assert str(item.text_edit.range) == f"1:{call}-1:{call + 2}"


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ("fl|", {"flow", "agent"}, {"when", "read"}),
        ("flow a(x: |", {"String", "List"}, {"read"}),
        (
            "flow a(x: Any)\n  y = 1\n  |\n  z = 2",
            {"x", "y", "when", "greet", "len"},
            {"z", "else"},
        ),
        ("flow a\n  when true\n    y = 1\n  e|", {"else", "y"}, {"catch", "case"}),
        ("flow a\n  match 1\n    |", {"case", "default"}, {"when"}),
        ("flow a\n  x = |", {"read", "true"}, {"when", "x"}),
        ("flow a\n  x: L|", {"List"}, {"read"}),
        ('flow a\n  write(\n    path: "😀",\n    |', {"content: "}, {"path: "}),
        ("flow a\n  x = ai.reason(|)", {"len"}, {"when"}),
        ("flow a\n  retry 3, |", {"backoff", "delay"}, {"read"}),
        ("flow a\n  each i in [1], parallel: 2 -> r\n    y = i\n  |", {"r"}, {"i", "y"}),
        ('flow a(x: Any)\n  return "{|}"', {"x"}, {"read"}),
        ("op a\n  |", {"description", "return"}, {"model"}),
        ('channel c\n  kind "cron"\n  |', {"schedule"}, {"kind", "addr", "read"}),
        ("agent a\n  tools [read, |", {"write", "send"}, {"len"}),
        ("trigger t\n  run my-|\njourney my-day\n  flow\n    1", {"my-day"}, {"read"}),
    ],
)
def test_completion_offers_what_fits(ask, text, offered, withheld):
    labels = {item.label for item in ask("completion", text)}
    assert offered <= labels
    assert not withheld & labels


@pytest.mark.parametrize("line", ["x = 1 # re|", "# re|", 'x = "re|"', "x = y.|"])
def test_nothing_is_offered_in_comments_strings_or_fields(ask, line):
    assert not ask("completion", f"flow a\n  {line}")


def test_completion_replaces_the_whole_of_a_dotted_name(ask):
    items = {item.label: item for item in ask("completion", "flow a\n  x = ai.re|")}
    assert str(items["ai.reason"].text_edit.range) == "1:6-1:11"


def test_hover_tells_what_a_call_does(ask):
    text = ask("hover", 'flow a\n  wr|ite(path: "a", content: "b")').contents.value.replace(
        "\\", ""
    )
    assert "write(path: String, content: String" in text
    assert BUILT_IN["write"].description in text
    assert f"Risk: {BUILT_IN['write'].risk}" in text
    assert all(effect in text for effect in BUILT_IN["write"].effects)
    assert "A pure function" in ask("hover", "flow a\n  x = l|en(").contents.value
    assert r"Greets \[you\](x)" in ask("hover", 'flow a\n  gr|eet("a")').contents.value


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("flow a(x: Any)\n  x = |x + 1", "0:7-0:8"),
        ('flow a\n  x = 1\n  x = 2\n  return "😀 {|x}"', "2:2-2:3"),
        ("flow a\n  try\n    1\n  catch why\n    return $wh|y", "3:8-3:11"),
        ("flow a\n  my.o|p()\nop my.op\n  1", "2:3-2:8"),
        ('flow a\n  flow_run(name: "|b")\nflow b\n  1', "2:5-2:6"),
        ("trigger t\n  agent b|ot\nagent bot\n", "2:6-2:9"),
        ("trigger t\n  run my-d|ay\njourney my-day\n  flow\n    1", "2:8-2:14"),
        ("flow a\n  x = 1\nflow b\n  return |x", None),
    ],
)
def test_definitions(ask, text, place):
    found = ask("definition", text)
    assert (found and str(found.range)) == place


def test_a_saved_op_is_defined_in_its_file(ask, folder):
    found = ask("definition", 'flow a\n  gr|eet("x")')
    assert found.uri == (folder / "work/.flux/ops/greet.flux").as_uri()


def test_symbols_are_the_declarations(ask):
    found = ask("documentSymbol", 'flow my-a\n  x = """\n😀"""\n\npermissions\n  allow [read]\n')
    assert [(s.name, s.detail, str(s.range), str(s.selection_range)) for s in found] == [
        ("my-a", "flow", "0:0-2:5", "0:5-0:9"),
        ("permissions", "permissions", "4:0-5:14", "4:0-4:11"),
    ]


def test_tokens_tell_a_keyword_from_a_symbol_of_its_name(ask, editor):
    data = ask("semanticTokens/full", 'flow a\n  budget = read(path: "😀").x # c').data
    types = editor.offered.semantic_tokens_provider.legend.token_types
    assert [(*data[i : i + 3], types[data[i + 3]]) for i in range(0, len(data), 5)] == [
        (0, 0, 4, "keyword"),
        (0, 5, 1, "function"),
        (1, 2, 6, "variable"),
        (0, 9, 4, "function"),
        (0, 5, 4, "parameter"),
        (0, 6, 4, "string"),
        (0, 6, 1, "property"),
        (0, 2, 3, "comment"),
    ]


def test_formatting_keeps_line_ends_and_leaves_broken_text_alone(ask):
    options = lsp.FormattingOptions(tab_size=4, insert_spaces=True)
    (edit,) = ask("formatting", 'flow a\r\n    $x="😀"', options=options)
    assert (str(edit.range), edit.new_text) == ("0:0-1:11", 'flow a\r\n  x = "😀"\r\n')
    assert not ask("formatting", "flow a\n    x=(", options=options)


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/**/*.flux")), ids=lambda f: f.stem)
def test_a_half_typed_example_is_answered(file):
    source, known = file.read_text(), Known(signatures(BUILT_IN), {}, {})
    # A cut after a word's second letter, or inside a comment, is much like the one before it.
    for end in (step.end() for step in re.finditer(r"(?s)#[^\n]*|(?<=\w)\w+| +|.", source)):
        answers, rows = Answers("a", source[:end], "utf-16"), source[:end].count("\n")
        caret = lsp.Position(rows, 1000)
        answers.hover(caret, known)
        ranges = [each.range for each in (*answers.diagnostics(known), *answers.symbols())]
        assert all(each.start <= each.end <= caret for each in ranges)
        assert completions(source[:end], end, known.signatures, {}).start <= end


def test_the_extension_has_the_files_that_it_names():
    folder = ROOT / "editors/vscode"
    manifest = json.loads((folder / "package.json").read_text())
    (language,), (grammar,) = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (folder / manifest["main"]).is_file()
    assert json.loads((folder / language["configuration"]).read_text())["comments"]
    assert json.loads((folder / grammar["path"]).read_text())["scopeName"] == grammar["scopeName"]
