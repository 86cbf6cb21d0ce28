"""A model's Markdown, in which HTML and entities stay text and a link only shows its address."""

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich.markdown import CodeBlock, Heading, Markdown
from rich.syntax import Syntax


def _underscores(state: StateInline, silent: bool) -> bool:
    """They make no emphasis, or `__init__.py` would name a file that does not exist."""
    if state.src[state.pos] != "_":
        return False
    state.pending += "" if silent else "_"
    state.pos += 1
    return True


PARSER = MarkdownIt("js-default").disable(["entity", "image"])
PARSER.inline.ruler.before("emphasis", "underscores", _underscores)


class _Heading(Heading):
    LEVEL_ALIGN = dict.fromkeys(Heading.LEVEL_ALIGN, "left")


class _Code(CodeBlock):
    def __rich_console__(self, *_: object) -> list[Syntax]:
        code = str(self.text).rstrip()
        return [Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 2))]


class Prose(Markdown):
    elements = Markdown.elements | {"heading_open": _Heading, "fence": _Code, "code_block": _Code}

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = PARSER.parse(text)
