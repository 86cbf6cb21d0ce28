"""Markdown to HTML. Markup in the source stays text, and links follow their files into the site."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from itertools import count, pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from flux.present.highlighting import FluxLexer
from flux.surfaces.docs import sources

_MARKDOWN = MarkdownIt("js-default")
_FORMATTER = HtmlFormatter(nowrap=True)
_FENCE_OR_COMMENT = re.compile(r"(?ms)(^(```+|~~~+).*?^\2$)|^<!--[^\n]*-->$")


def html_of(markdown: str) -> str:
    """For text that is not a page of the manual. Its links are taken as written in docs/."""
    return render(parse(markdown), sources.SLIDES)


def parse(markdown: str) -> list[Token]:
    """Each heading has its anchor as `id`."""
    tokens = _MARKDOWN.parse(_FENCE_OR_COMMENT.sub(r"\1", markdown))
    seen: Counter[str] = Counter()
    for opening, title in headings(tokens):
        anchor = sources.slug(title)
        opening.attrs["id"] = f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1
    return tokens


def headings(tokens: list[Token]) -> Iterator[tuple[Token, str]]:
    return (
        (one, text_of(inline)) for one, inline in pairwise(tokens) if one.type == "heading_open"
    )


def text_of(token: Token) -> str:
    if token.children is None:
        return " " if token.type == "softbreak" else token.content
    return "".join(map(text_of, token.children))


def language_of(token: Token) -> str:
    return token.info.strip().partition(" ")[0] if token.type == "fence" else ""


def render(tokens: list[Token], source: str, page: str = "") -> str:
    """It uses the tokens up. With a `page`, headings link to themselves and flows open."""
    flows, anchor = count(), ""
    for token in tokens:
        match token.type:
            case "inline":
                _relink(token.children or [], source)
            case "fence" if page and language_of(token) == "flux":
                _replace(token, _example(token, page, next(flows)))
            case "fence":
                _replace(token, code_of(token.content, language_of(token)))
            case "table_open":
                _replace(token, '<div class="table"><table>\n')
            case "table_close":
                _replace(token, "</table></div>\n")
            case "heading_open":
                anchor = str(token.attrs["id"])
            case "heading_close" if page:
                link = f'<a class="anchor" href="#{anchor}" aria-label="Link to this section"></a>'
                _replace(token, f"{link}</{token.tag}>\n")
    return str(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def code_of(code: str, language: str) -> str:
    html = escape(code)
    with suppress(ClassNotFound):
        lexer = FluxLexer() if language == "flux" else get_lexer_by_name(language)
        html = highlight(code, lexer, _FORMATTER)
    html = f"<pre><code>{html}</code></pre>"
    return f'<div class="code" data-language="{escape(language)}">{html}</div>\n'


def _example(fence: Token, page: str, index: int) -> str:
    example = escape(fence.meta.get("example", f"{page}:{index}"))
    return (
        f'<figure class="example" data-source="{escape(fence.content)}" data-page="{page}"'
        f' data-index="{index}">{code_of(fence.content, "flux")}<figcaption>'
        f'<a href="workbench.html#example={example}">Open in the workbench</a>'
        "</figcaption></figure>\n"
    )


def _relink(children: list[Token], source: str) -> None:
    for child in children:
        for key in child.attrs.keys() & {"href", "src"}:
            if url := sources.address(str(child.attrs.pop(key)), source):
                child.attrs[key] = url


def _replace(token: Token, html: str) -> None:
    token.type, token.content = "html_block", html
