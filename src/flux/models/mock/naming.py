"""Finds a project's name in its README or manifest, for the mock model."""

import json
import re
import tomllib

from flux.values import Json

MANIFESTS = ("pyproject.toml", "package.json", "Cargo.toml", "go.mod")

_NAME_KEYS = {
    "pyproject.toml": ("project.name", "tool.poetry.name"),
    "package.json": ("name",),
    "Cargo.toml": ("package.name",),
}
_CODE_BLOCK = re.compile(r"^```.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_BADGE_OR_TAG = re.compile(r"\[?!\[.*|<[^>]*>")
_TITLE = re.compile(r"^# +(.+?)[ #]*$|<h1[^>]*>(.+?)</h1>|^ *(\w.*)\n[=*#~-]{3,} *$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def manifest_name(manifest: str, text: str) -> str | None:
    if manifest == "go.mod":
        module = re.search(r'^module\s+"?([^\s"]+)', text, re.MULTILINE)
        return module[1] if module else None
    try:
        document = json.loads(text) if manifest.endswith(".json") else tomllib.loads(text)
    except (ValueError, RecursionError):
        return None
    names = (_lookup(document, key) for key in _NAME_KEYS[manifest])
    return next((name for name in names if name and isinstance(name, str)), None)


def readme_title(text: str) -> str | None:
    heading = _TITLE.search(_CODE_BLOCK.sub("", _FRONT_MATTER.sub("", text)))
    if heading is None:
        return None
    return _BADGE_OR_TAG.sub("", heading[1] or heading[2] or heading[3]).strip() or None


def _lookup(value: Json, dotted_key: str) -> Json:
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
