"""The presentation, whose every word is in docs/slides.md.

Each `##` heading starts a slide. A comment such as `<!-- chain -->` starts a part of it, and names
the classes by which slides.css draws that part. The last part links to the manual.
"""

import re

from flux.surfaces.docs import layout, sources
from flux.surfaces.docs.rendering import html_of

_SLIDE = re.compile(r"(?m)^(?=## )")
_PART = re.compile(r"(?m)^<!-- ([a-z ]+) -->$")


def page() -> bytes:
    opening, *slides = _SLIDE.split(sources.read(sources.SLIDES))
    body = f"""\
<div class="deck">
<main class="slides">{"".join(map(_slide, slides))}</main>
<nav class="controls" aria-label="Slides">
<progress id="progress" max="{len(slides)}" aria-hidden="true"></progress>
<a href="index.html">Flux manual</a>
<span class="keys">Arrows or space to move. Escape leaves the editor.</span>
<button id="previous" type="button" aria-label="Previous slide">←</button>
<output id="counter"></output>
<button id="next" type="button" aria-label="Next slide">→</button>
</nav>
</div>"""
    title = opening.partition("\n")[0].removeprefix("# ")
    return layout.page(title, body, "slides.css", "slides.js", bare=True).encode()


def _slide(markdown: str) -> str:
    lead, *marked = _PART.split(markdown)
    *parts, links = [
        f'<div class="part {classes}">{html_of(text)}</div>'
        for classes, text in zip(marked[::2], marked[1::2], strict=True)
    ]
    return (
        f'<section class="slide" tabindex="-1"><header>{html_of(lead)}</header>'
        f'<div class="parts">{"".join(parts)}</div>{links}</section>\n'
    )
