"""Every flow that the manual shows, under the id by which the workbench opens it."""

import re
from functools import cache
from pathlib import PurePosixPath

from msgspec import Struct

from flux.surfaces.docs import sources
from flux.surfaces.docs.rendering import language_of, parse, text_of

_DECLARED = re.compile(r"(?m)^\w+ ([\w-]+)")


class Example(Struct, frozen=True):
    source: str
    page: str
    title: str
    """Its heading on the page, and what it first declares."""


@cache
def examples() -> dict[str, Example]:
    """A file of examples/ goes by its stem, and a page's block by `PAGE:INDEX`."""
    files = [PurePosixPath(source) for source in sources.programs() if source.endswith(".flux")]
    found = {
        file.stem: Example(sources.read(str(file)), sources.EXAMPLES, file.name) for file in files
    }
    for page, source in sources.pages().items():
        if "```flux" in (markdown := sources.read(source)):
            found |= {f"{page}:{i}": one for i, one in enumerate(_shown_in(markdown, page))}
    return found


def _shown_in(markdown: str, page: str) -> list[Example]:
    tokens, title, shown = parse(markdown), page, []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = text_of(tokens[index + 1])
        elif language_of(token) == "flux":
            name = _DECLARED.search(token.content)
            shown.append(Example(token.content, page, f"{title}: {name[1]}" if name else title))
    return shown
