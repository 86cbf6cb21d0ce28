"""Registers the credentials in a secret file's text, or in the environment."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from posixpath import basename
from typing import NamedTuple

from flux.exceptions import LimitReached
from flux.models.credentials import SHORTEST_SECRET
from flux.regexes import lazy_regex
from flux.secrets.credentials import credentials_in
from flux.secrets.registry import Secrets
from flux.values import Json

_LARGEST = 1024 * 1024

_PEM = lazy_regex(r"^[ \t]*-----BEGIN ([A-Z\d ]+)-----\r?\n([^-]++(?:-(?!----)[^-]*+)*+)", re.M)
_PUBLIC = lazy_regex("CERTIFICATE|PUBLIC|PARAMETERS|CRL")
_LOOSE_SETTING = lazy_regex(r"""[\s#-]*+(?:(?:export|set)\s+)?"?([\w.-]++)"?\s*[=:]\s*(\S+)""")
_QUOTED = lazy_regex(r"""=\s*(["'])((?:\\.|(?!\1)[^\\])*+)\1""", re.DOTALL)
_NETRC_PASSWORD = lazy_regex(r'(?<!\S)(password)\s+("[^"]*"|\S+)')
_PGPASS_PASSWORD = lazy_regex(r"^(?:(?:\\.|[^:\\\n])*+:){4}(.*?)\r?$", re.M)


class _Setting(NamedTuple):
    name: str
    value: str
    written: str = ""
    """The name and the value together, as the file has them."""


def register_content(secrets: Secrets, path: str, content: bytes) -> None:
    """The file may be a `.env`, INI, JSON or YAML file, a `.netrc`, a `.pgpass` or a PEM key."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    if "\0" in text:
        return
    file = basename(path)
    for kind, body in _PEM.findall(text):
        if not _PUBLIC.search(kind) and len(body.strip()) > 16:
            secrets.register(file, body.strip())
    # A key stays, as it may be a setting's value. Public blocks only look random.
    text = _PEM.sub(lambda block: "" if _PUBLIC.search(block[1]) else block[0], text)
    if len(text) > _LARGEST:
        raise LimitReached(f"'{path}' is over 1 MiB, the limit for a file of `secret_files`")
    for setting in _settings(file, text):
        _register(secrets, setting, in_secret_file=True)


def register_environment(secrets: Secrets, environ: Mapping[str, str]) -> None:
    """Any variable may reach an error's message, through a tool or a plugin that reads it."""
    for name, value in environ.items():
        _register(secrets, _Setting(name, value), in_secret_file=False)


def register_headers(secrets: Secrets, headers: Mapping[str, str]) -> None:
    """The values of those whose names suggest a credential, without a scheme such as Bearer."""
    for name, value in headers.items():
        token = value.rpartition(" ")[2]
        if re.search("(?i)auth|key|token|secret|cookie", name) and len(token) >= SHORTEST_SECRET:
            secrets.register(name, token)


def _register(secrets: Secrets, setting: _Setting, *, in_secret_file: bool) -> None:
    name, value, written = setting
    for text, is_weak, is_phrase in credentials_in(name, value, in_secret_file=in_secret_file):
        if not is_weak:
            secrets.register(name, text, is_value=not is_phrase)
            continue
        for phrase in filter(None, (f"{name}={text}", written)):
            secrets.register(name, phrase, is_value=False)


def _settings(file: str, text: str) -> Iterator[_Setting]:
    if file.endswith("netrc"):
        found = _NETRC_PASSWORD.finditer(text)
        return (_Setting(each[1], each[2].strip('"'), each[0]) for each in found)
    if file.endswith(("pgpass", "pgpass.conf")):
        found = _PGPASS_PASSWORD.finditer(text)
        return (_Setting("password", each[1], each[0].strip()) for each in found)
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict | list):
            return iter(list(_json_settings(file, document)))
    return _dotenv_settings(file, text)


def _json_settings(name: str, value: Json) -> Iterator[_Setting]:
    if isinstance(value, str):
        yield _Setting(name, value, f"{json.dumps(name)}: {json.dumps(value)}")
    elif isinstance(value, list):
        for item in value:
            yield from _json_settings(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _json_settings(key, item)


def _dotenv_settings(file: str, text: str) -> Iterator[_Setting]:
    """Each value as a program gets it and, where escapes make that differ, as the file has it."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(StringIO(text)):
        source = binding.original.string
        if binding.key and binding.value and "://" not in binding.key:
            name = binding.key.rpartition(":")[2]  # An .npmrc puts the registry first.
            start, end = source.find(name), source.rfind(binding.value) + len(binding.value)
            written = source[start:end] if binding.value in source else ""
            yield _Setting(name, binding.value, written)
            if quoted := _QUOTED.match(source, source.index("=")):
                yield _Setting(name, quoted[2])
            continue
        # A key that is commented out, or whose line is malformed, is a key all the same.
        for line in map(str.strip, source.splitlines()):
            loose = _LOOSE_SETTING.match(line)
            if loose and not loose[2].startswith("//"):
                value = line[loose.start(2) :] if line[0] != "#" else loose[2]
                written = line[loose.start(1) : loose.end()]
                for each in {loose[2], value}:
                    yield _Setting(loose[1], each.strip("\"',"), written)
            elif len(line.split()) == 1:
                yield _Setting(f"{file} file", line)
