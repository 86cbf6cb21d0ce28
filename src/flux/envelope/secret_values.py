"""Finds the credentials in a secret file's text, or in one setting, and registers them."""

import json
import re
from collections.abc import Iterator
from io import StringIO
from urllib.parse import unquote

from flux.envelope.secrets import Secrets
from flux.exceptions import LimitReached

SHORTEST = 12
_LARGEST = 1024 * 1024

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|(key|token|(?<![a-z])pass|.pwd)s?(?![a-z])", re.IGNORECASE
)
_REFERENCE = re.compile(r"\$\{\w+\}")
# A password may hold `@` or `/` unescaped, so it runs to the last `@` before the next URL.
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(?!\d+/)((?:(?!://)[^\s\"])+)@")
_LOOSE_SETTING = re.compile(r"""[\s#]*+(?:(?:export|set)\s+)?"?([\w.-]++)"?\s*[=:]\s*(\S+)""")
_QUOTED = re.compile(r"""=\s*(["'])((?:\\.|(?!\1)[^\\])*+)\1""", re.DOTALL)


def register_content(secrets: Secrets, path: str, content: bytes) -> None:
    text = content.decode(json.detect_encoding(content), errors="replace")
    if "\0" in text:
        return
    if len(content) > _LARGEST:
        raise LimitReached(f"'{path}' is over 1 MiB, the limit for a file of `secret_files`")
    for name, value in _settings(text):
        register_setting(secrets, name, value)


def register_setting(secrets: Secrets, name: str, value: str) -> None:
    """Register what looks like a credential: a value named like one, or a password in a URL."""
    passwords = _URL_PASSWORD.findall(value)
    found = [*passwords, *map(unquote, passwords)]
    if _SECRET_NAME.search(_WORD_START.sub("_", name)):
        found.append(value)
    for secret in map(str.strip, found):
        if len("".join(secret.splitlines())) >= SHORTEST and not _REFERENCE.fullmatch(secret):
            secrets.register(name, secret)


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Each value as a program gets it and, where escapes make that differ, as the file has it."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(StringIO(text)):
        source = binding.original.string
        if binding.key and binding.value:
            yield binding.key, binding.value
            if quoted := _QUOTED.match(source, source.index("=")):
                yield binding.key, quoted[2]
            continue
        # A key that is commented out, or whose line is malformed, is a key all the same.
        for line in source.splitlines():
            if loose := _LOOSE_SETTING.match(line):
                yield loose[1], loose[2].strip("\"',")
