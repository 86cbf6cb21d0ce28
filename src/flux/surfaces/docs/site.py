"""The whole site: one table, both served and written. A file is made when it is asked for."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec import json

from flux.surfaces.docs import manual, slides, sources
from flux.surfaces.docs.examples import examples
from flux.surfaces.docs.workbench import pages as workbench

Files = Mapping[str, Callable[[], bytes]]

_ASSETS = Path(__file__).with_name("assets")


def site() -> Files:
    attached = sources.attachments().items()
    return {
        **{f"{name}.html": partial(_page, name) for name in manual.names()},
        **{path: (sources.ROOT / source).read_bytes for path, source in attached},
        **{f"assets/{file.name}": file.read_bytes for file in _ASSETS.iterdir()},
        "search.json": lambda: json.encode(manual.sections()),
        "examples.json": lambda: json.encode(examples()),
        "executor.json": lambda: json.encode({"state": "none"}),
        **workbench.files(),
        "slides.html": slides.page,
    }


def _page(name: str) -> bytes:
    return manual.page(name).encode()
