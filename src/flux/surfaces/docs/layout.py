"""The frame of every page. A page loads nothing from elsewhere, and runs no inline script."""

from html import escape

from flux import __version__

# The editor writes its own styles. With images and fonts held to this site, they can send nothing.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
)

_LINKS = {
    "css": '<link rel="stylesheet" href="assets/{}">\n',
    "js": '<script type="module" src="assets/{}"></script>\n',
}
_HEADER = f"""\
<header class="site-header">
<a class="site-name" href="index.html"><img src="assets/icon.svg" alt="" width="22" height="22">\
Flux <small>{__version__}</small></a>
<button class="site-search" type="button" aria-label="Search" aria-keyshortcuts="/ Control+K">\
<span>Search</span><kbd>/</kbd></button>
<nav aria-label="Site"><a href="index.html">Manual</a><a href="workbench.html">Workbench</a>\
<a href="slides.html">Slides</a></nav>
<button class="site-theme" type="button" aria-label="Switch between light and dark"></button>
</header>
<dialog class="site-finder" aria-label="Search the manual">
<input type="text" role="combobox" aria-label="Search the manual" aria-controls="site-results"
 aria-expanded="true" placeholder="Search the manual" autocomplete="off" spellcheck="false"
 maxlength="200">
<div id="site-results" role="listbox" aria-label="Results"></div>
<p role="status"></p>
</dialog>
"""


def page(title: str, body_html: str, *assets: str, bare: bool = False) -> str:
    """`assets` are style sheets and ES modules in the site's assets/. A bare page has no header."""
    links = "".join(_LINKS[name.rpartition(".")[2]].format(escape(name)) for name in assets)
    return f"""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{escape(title if "Flux" in title else f"{title} · Flux")}</title>
<link rel="icon" href="assets/icon.svg">
<link rel="stylesheet" href="assets/site.css">
<script src="assets/site.js"></script>
{links}</head>
<body>
{"" if bare else _HEADER}{body_html}
</body>
</html>
"""
