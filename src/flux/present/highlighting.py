"""Flux-Lang for Pygments. No word is reserved, so a keyword is known by its place in the line.

Pygments loads this into any program that lists its lexers, so it does not import the parser.
"""

from typing import ClassVar

from pygments.lexer import RegexLexer, bygroups, include
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

_DECLARATIONS = "flow|op|agent_loop|journey|agent|channel|datasource|trigger|permissions|board"
_STATEMENTS = (
    "assert|await|branch|budget|case|catch|checkpoint|confirm|ctx|debounce|default|each|else|"
    "fallback|finally|goal|loop|match|memo|once|parallel|pipe|race|repeat|retry|return|route|saga|"
    "scope|seq|step|throttle|timeout|try|undo|unless|until|verify|when|with_tools"
)
_INNER = "contains|do|flat|for|in|peek|secret|thing"
_NAME = r"[A-Za-z_]\w*"
_LONG_NAME = rf"{_NAME}(?:[.-]\w+)*"
_NOT_A_NAME = r"(?![\w.-]|[ \t]*(?:\+?=|[:,]))"


class FluxLexer(RegexLexer):
    name = "Flux-Lang"
    aliases = ["flux"]  # noqa: RUF012
    filenames = ["*.flux"]  # noqa: RUF012

    tokens: ClassVar = {
        "root": [
            (
                rf"^({_DECLARATIONS}){_NOT_A_NAME}([ \t]*)({_LONG_NAME})?",
                bygroups(Keyword.Declaration, Text, Name.Function),  # type: ignore[no-untyped-call]
            ),
            (rf"^([ \t]*)({_STATEMENTS}){_NOT_A_NAME}", bygroups(Text, Keyword)),  # type: ignore[no-untyped-call]
            (r"\n|[^\S\n]+", Text),
            (r"#.*", Comment.Single),
            (r'"""', String, "long"),
            (r'"', String, "double"),
            (r"'", String, "single"),
            (r"@\w+", Name.Decorator),
            (rf"({_INNER})(?=[ \t]+[\w$\"'\[{{])", Keyword),
            (r"(true|false|null)\b", Keyword.Constant),
            (r"(String|Number|Bool|Any|List)\b", Keyword.Type),
            (r"\d+(\.\d+)?([eE][-+]?\d+)?(ms|s|m|h)?", Number),
            (rf"{_LONG_NAME}(?=\()", Name.Function),
            (rf"{_NAME}(?=:)", Name.Attribute),
            (rf"\$?{_NAME}(\.\w+(?![\w(]))*", Name),
            (r"->|&&|\|\||[-+*/=!<>?]=?", Operator),
            (r"[()\[\]{},:.]", Punctuation),
        ],
        "long": [(r'"""', String, "#pop"), include("text"), (r"\n", String)],
        "double": [(r'"|$', String, "#pop"), (r"\\.", String.Escape), include("text")],
        "single": [(r"'|$", String, "#pop"), (r"\\.", String.Escape), include("text")],
        "text": [(rf"\{{{_NAME}(\.\w+)*\??\}}", String.Interpol), (r"""[^\n"'\\{]+|.""", String)],
    }
