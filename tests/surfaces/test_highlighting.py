import json
import re

import pytest
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error, Keyword

from flux.lang.grammar import declarations, statements
from flux.present.highlighting import FluxLexer
from flux.surfaces.docs.examples import examples
from flux.surfaces.docs.sources import ROOT

RULES = json.loads((ROOT / "editors/vscode/syntaxes/flux.tmLanguage.json").read_text())["patterns"]
DECLARATIONS = {*declarations._FLOWS, *declarations._SECTIONS}


def by_pygments(source):
    return [text for kind, text in FluxLexer().get_tokens(source) if kind in Keyword]


def by_textmate(line):
    """Its first two rules find the word that opens a line, in a syntax that Python shares."""
    return [found[1] for rule in RULES[:2] if (found := re.match(rule["match"], line))]


@pytest.mark.parametrize("keywords_in", [by_pygments, by_textmate])
def test_the_grammars_keywords_are_marked_unless_they_are_names(keywords_in):
    for margin, words in (("", DECLARATIONS), ("  ", statements.KEYWORDS)):
        for word in words:
            assert keywords_in(f"{margin}{word} x") == keywords_in(margin + word) == [word]
            for rest in (" = 1", " += x", ": T = 1", ".get()", "s x"):
                assert keywords_in(margin + word + rest) == []


def test_neither_has_a_keyword_that_the_grammar_lacks():
    listed = [re.search(r"\(([\w|]+)\)", rule["match"])[1].split("|") for rule in RULES[:2]]
    assert list(map(set, listed)) == [DECLARATIONS, statements.KEYWORDS]
    for words, (pattern, _) in zip(listed, FluxLexer.tokens["root"], strict=False):
        assert f"({'|'.join(words)})" in pattern


def test_no_example_has_an_error_token():
    lexer = get_lexer_for_filename("any.flux")
    assert isinstance(lexer, FluxLexer)
    for name, example in examples().items():
        assert [text for kind, text in lexer.get_tokens(example.source) if kind in Error] == [], (
            name
        )


def test_strings_and_comments_hide_keywords_and_an_open_string_ends_with_its_line():
    source = 'x = """\nwhen "a"\n""" # each in y\ny = "open \\" in z\nreturn y\n'
    assert by_pygments(source) == ["return"]
