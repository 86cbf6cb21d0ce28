"""The manual's pages, their navigation and the index for searching, all from the Markdown alone."""

from html import escape
from itertools import dropwhile, groupby, pairwise
from pathlib import PurePosixPath

from markdown_it.token import Token
from msgspec import Struct

from flux.surfaces.docs import layout, sources
from flux.surfaces.docs.rendering import headings, parse, render, text_of


class _Entry(Struct, frozen=True):
    group: str
    path: str
    label: str
    is_minor: bool = False
    """It follows another in its row of the table."""


class Section(Struct):
    path: str
    page: str
    heading: str
    text: str = ""


def names() -> list[str]:
    return [*sources.pages(), sources.EXAMPLES]


def page(name: str) -> str:
    tokens, path = _tokens(name), f"{name}.html"
    titles, entries = list(headings(tokens)), _entries()
    contents = "".join(
        f'<a class="{heading.tag}" href="#{heading.attrs["id"]}">{escape(title)}</a>'
        for heading, title in titles
        if heading.tag in ("h2", "h3")
    )
    body = f"""\
<div class="manual">
<a class="skip" href="#_content">Skip to the content</a>
<details class="pages" open><summary>Pages</summary>
<nav aria-label="Pages">{_navigation(entries, path)}</nav></details>
<main id="_content" class="prose">
{render(tokens, sources.pages().get(name, sources.README), name)}
<nav class="neighbours" aria-label="Previous and next">{_neighbours(entries, path)}</nav>
</main>
<nav class="contents" aria-label="On this page">{contents and "<p>On this page</p>"}{contents}</nav>
</div>"""
    return layout.page(titles[0][1] if titles else name, body, "manual.css")


def sections() -> list[Section]:
    """The text under each heading of each page."""
    found: list[Section] = []
    for name in names():
        title = ""
        for before, token in pairwise(_tokens(name)):
            if before.type == "heading_open":
                title = title or text_of(token)
                found.append(Section(f"{name}.html#{before.attrs['id']}", title, text_of(token)))
            elif title and token.content:
                found[-1].text += " ".join(text_of(token).split()) + " "
    return found


def _tokens(name: str) -> list[Token]:
    if name != sources.EXAMPLES:
        return parse(sources.read(sources.pages()[name]))
    files = [PurePosixPath(source) for source in sources.programs()]
    blocks = [
        f"## `{file.relative_to(name)}`\n~~~~~~{file.suffix[1:]}\n{sources.read(str(file))}~~~~~~"
        for file in files
    ]
    tokens = parse("\n".join(["# Examples", "Programs to copy, from `examples/`.", *blocks]))
    for file, fence in zip(files, (t for t in tokens if t.type == "fence"), strict=True):
        fence.meta["example"] = file.stem
    return tokens


def _entries() -> list[_Entry]:
    """The links of the README's manual, grouped by its headings or by rows that have no link."""
    entries = [_Entry("", "index.html", "Overview"), _Entry("", "examples.html", "Examples")]
    tokens = dropwhile(lambda token: token.attrs.get("id") != "manual", _tokens("index"))
    group = ""
    for (before, opening), (_, inline) in pairwise(pairwise(tokens)):
        starts_row = (before.type, opening.type) == ("tr_open", "td_open")
        links = [pair for pair in pairwise(inline.children or []) if pair[0].type == "link_open"]
        if opening.type == "heading_open" or (starts_row and not links):
            group = text_of(inline) or group
        for index, (link, label) in enumerate(links if starts_row else []):
            if path := sources.address(str(link.attrs["href"]), sources.README):
                text = label.content[:1].upper() + label.content[1:] or path
                entries.append(_Entry(group, path, text, is_minor=index > 0))
    listed = {entry.path for entry in entries}
    return entries + [
        _Entry("More", f"{name}.html", sources.read(source).partition("\n")[0].lstrip("# ") or name)
        for name, source in sources.pages().items()
        if f"{name}.html" not in listed
    ]


def _navigation(entries: list[_Entry], current: str) -> str:
    html = []
    for group, members in groupby(entries, lambda entry: entry.group):
        html.append(group and f"<p>{escape(group)}</p>")
        for entry in members:
            marks = ' class="minor"' * entry.is_minor
            marks += ' aria-current="page"' * (entry.path == current)
            html.append(f'<a href="{escape(entry.path)}"{marks}>{escape(entry.label)}</a>')
    return "".join(html)


def _neighbours(entries: list[_Entry], current: str) -> str:
    return "".join(
        f'<a rel="{relation}" href="{escape(other.path)}">{escape(other.label)}</a>'
        for earlier, later in pairwise(entries)
        for relation, this, other in (("prev", later, earlier), ("next", earlier, later))
        if this.path == current
    )
