"""The manual's files, named as in the repository, and the URL of each in the site.

A wheel carries a copy of them beside this module. An editable install reads the checkout's.
"""

import posixpath
import re
from functools import cache
from pathlib import Path

_CARRIED = Path(__file__).with_name("carried")
ROOT = _CARRIED if _CARRIED.is_dir() else Path(__file__).parents[4]
README, SLIDES, EXAMPLES = "README.md", "docs/slides.md", "examples"

_RENAMED = {README: "index", "docs/workbench.md": "workbench-guide"}
_SHOWN = (".flux", ".py", ".sh", ".json", ".md", ".toml")


def read(source: str) -> str:
    return (ROOT / source).read_text("utf-8-sig")


def slug(heading: str) -> str:
    """The anchor that GitHub gives it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@cache
def pages() -> dict[str, str]:
    """The source of each page, by its name."""
    sources = [README, *(source for source in _files("docs/*.md") if source != SLIDES)]
    return {_RENAMED.get(source, Path(source).stem): source for source in sources}


@cache
def programs() -> list[str]:
    """The files on the page of examples."""
    return [source for source in _files(f"{EXAMPLES}/**/*") if source.endswith(_SHOWN)]


@cache
def attachments() -> dict[str, str]:
    """The source of each file that is served as it is, by its path in the site."""
    sources = [*_files("docs/*"), *_files("editors/vscode/syntaxes/*")]
    return {f"assets/{Path(s).name}": s for s in sources if not s.endswith(".md")}


def address(link: str, source: str) -> str | None:
    """Where a link in `source` leads in the site; None for a file that the site does not have."""
    path, mark, anchor = link.partition("#")
    if not path or ":" in path:
        return link
    target = posixpath.normpath(posixpath.join(posixpath.dirname(source), path))
    url = _urls().get(target)
    return url and (url if "#" in url else url + mark + anchor)


@cache
def _urls() -> dict[str, str]:
    urls = {SLIDES: "slides.html", EXAMPLES: "examples.html"}
    for source in programs():
        url = f"examples.html#{slug(source.removeprefix(EXAMPLES))}"
        urls[source] = url
        urls.setdefault(posixpath.dirname(source), url)
    urls |= {source: f"{name}.html" for name, source in pages().items()}
    return urls | {source: path for path, source in attachments().items()}


def _files(pattern: str) -> list[str]:
    """Those nearest the top come first. Hidden ones are left out."""
    found = [file.relative_to(ROOT) for file in ROOT.glob(pattern) if file.is_file()]
    ordered = sorted(found, key=lambda file: (len(file.parts), file))
    return [name for file in ordered if "/." not in (name := file.as_posix())]
