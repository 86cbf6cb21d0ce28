"""The policy subjects of a shell command, worked out from its text alone.

A subject is plain only when the shell will certainly run exactly its words. The commands found in
any other text are there for deny rules to match. An allow rule never covers them.
"""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile

from flux.journal.records import Subject

_LITERAL = re.compile(r"""(?:[\w@%+=:,./ \t-]|(?<=\w)[~^]|'[^'\n]*'|"[^"$`\\\n]*")*+""")
# Some builtins, such as `test -v`, evaluate these even when they were quoted.
_SUBSTITUTION = re.compile(r"\$[({\[]|`")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_TOKEN = re.compile(
    r"""(?P<redirection>(?:[0-9]|&)?[<>]++(?!\()[&|]?)"""
    r"""|(?P<separator>[;&|()`\n])"""
    r"""|(?P<word>(?:\\.|'[^']*'|"(?:\\.|[^"\\])*+"|[^\s;&|()`<>'"\\])++)""",
    re.DOTALL,
)
_KEYWORDS = frozenset(
    (
        *("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "for", "select"),
        *("case", "esac", "function", "coproc", "time", "!", "{", "}", "$"),
    )
)
_WRAPPERS = frozenset(("builtin", "command", "env", "eval", "exec", "nohup", "sudo", "xargs"))


def subjects(text: str) -> list[Subject]:
    if words := _literal_words(text):
        return [Subject("process", shlex.join(words))]
    names = dict.fromkeys([text, *map(shlex.join, _commands(text))])
    return [Subject("process", name, plain=False) for name in names]


def _literal_words(text: str) -> list[str]:
    if not _LITERAL.fullmatch(text) or _SUBSTITUTION.search(text):
        return []
    words = shlex.split(text)
    return [] if words and (_is_preamble(words[0]) or words[0] == "eval") else words


def _is_preamble(word: str) -> bool:
    return word in _KEYWORDS or _ASSIGNMENT.match(word) is not None


def _commands(text: str) -> Iterator[list[str]]:
    for words in _word_lists(text):
        if command := list(dropwhile(_is_preamble, words)):
            yield command
        if wrapped := list(dropwhile(lambda word: word in _WRAPPERS or _is_preamble(word), words)):
            yield wrapped


def _word_lists(text: str) -> Iterator[list[str]]:
    words: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(text.replace("\\\n", "")):
        if word := token["word"]:
            if '"' in word and (found := _SUBSTITUTION.search(word)):
                yield from _word_lists(word[found.end() :].replace('"', " "))
            if not redirected:
                words += shlex.split(word)
        elif token["separator"]:
            yield words
            words = []
        redirected = token["redirection"] is not None
    yield words
