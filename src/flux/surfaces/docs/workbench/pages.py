"""The page and its assets. They are static, and the same with or without an executor."""

from collections.abc import Callable, Mapping
from importlib import resources

from flux.surfaces.docs.layout import page

_BODY = """\
<main class="workbench-page">
<header>
<h1>Workbench</h1>
<select id="example" aria-label="Example"></select>
<span id="origin"></span>
</header>
<noscript>The workbench needs JavaScript.</noscript>
<div id="workbench"></div>
</main>"""


def files() -> Mapping[str, Callable[[], bytes]]:
    """What the workbench adds to the manual's site, by path."""
    assets = resources.files("flux.surfaces.docs.workbench").joinpath("assets").iterdir()
    return {"workbench.html": _page, **{f"assets/{one.name}": one.read_bytes for one in assets}}


def _page() -> bytes:
    return page("Workbench", _BODY, "workbench-page.css", "workbench-page.js").encode()
