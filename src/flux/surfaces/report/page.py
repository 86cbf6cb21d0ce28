"""The page. A session is in it only as JSON, which its one script turns into text nodes."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from flux.present.terminal import escape_control
from flux.values import Json, Object, to_json


def page(report: Object) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    # With no `<`, nothing in it can end its element or open a comment.
    data = to_json(_spelt_out(msgspec.to_builtins(report))).replace("<", "\\u003c")
    return Template(_asset("report.html")).substitute(
        style=style, style_hash=_hash(style), script=script, script_hash=_hash(script), data=data
    )


def _spelt_out(value: Json) -> Json:
    if isinstance(value, str):
        return escape_control(value)
    if isinstance(value, dict):
        return {key: _spelt_out(item) for key, item in value.items()}
    return [_spelt_out(item) for item in value] if isinstance(value, list | tuple) else value


def _asset(name: str) -> str:
    return (files("flux.surfaces.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
