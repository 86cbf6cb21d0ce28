"""Finds the credentials in a setting, by the setting's name and the value's shape.

A registered value is masked wherever it stands, source code included. So an ordinary word is not
masked by itself, even when it is a password, but only beside its name or within its URL.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from flux.regexes import lazy_regex

_ALWAYS_MASKED = 12
"""From this length, a value that is named like a credential is masked whatever it looks like."""
_SHORTEST_MASKED = 7

_NAME_WORD = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD_WORD = lazy_regex(r".*(?:secret|passw(?:or)?d|passphrase)s?|(?:db|pg|ssh)?(?:pass|pwd?)")
_KEY_WORD = lazy_regex(r".*(?:key|token|credential)s?|pat|creds?|salt")
_TOPIC_WORD = frozenset(("auth", "authorization", "cookie"))
"""Words that name a credential when they come last, and mostly a group of settings otherwise."""
_LOOKUP_KEY = frozenset(("primary", "foreign", "partition", "sort", "cache", "config"))
"""Words before `key` in the name of a column or a setting."""
_DESCRIBES = lazy_regex(
    "path|file|filename|dir|url|uri|endpoint|host|domain|sock|name|type|header|field|prefix"
    "|algorithm|method|provider|backend|ttl|timeout|lifetime|expiry|length|size|enabled|mode"
    "|region|ms|seconds|minutes|hours|days|in|hasher|subject|issuer"
)
"""Last words of a name whose value is about a credential, as that of `TOKEN_URL` is."""

_WORDS = lazy_regex(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[-_. ](?:[A-Z]?[a-z]+|[A-Z]+))*|[\d.]{1,7}")
_ADDRESS = lazy_regex(r"https?://[^\s@]*|[\w.+-]+@[a-z\d-]+(?:\.[a-z]+)+")
_NO_SECRET = lazy_regex(
    r"postgres(?:ql)?|mysql|mariadb|redis|mongo(?:db)?|rabbitmq|guest|root|admin(?:istrator)?|user"
    r"|minio(?:admin)?|docker|local(?:host)?|dev(?:elopment)?|test(?:ing)?|example|dummy|default"
    r"|(?:my)?(?:secret)?[-_]?(?:pass(?:word)?|key|token)?|change[-_]?(?:me|it|this)|your[-_][a-z_-]+"
    r"|true|false|none|null|yes|no|on|off|todo|[x*.]+|<[^<>]*>"
    r"|\$?\{\{.*|\$\{[\w:-]+\}|\$(?-i:[a-z_]+|[A-Z_]+)|\$\(.*\)"
    r"|(?:~|\.{0,2})/[\w./ -]*|[\w./-]+\.(?:json|pem|p8|p12|pfx|jks)|[\w.-]+/[\w./-]+\.key",
    re.IGNORECASE,
)
"""Defaults that everybody knows, placeholders, references to other settings, and paths."""

_RANDOM = lazy_regex(
    r"(?<![\w+/.~-])(?=[^\W_])(?=[\w+/]*?\d)(?=[\w+/]*?[A-Z]{2})(?=[\w+/]*?[a-z])[\w+/]{32,}"
    r"|(?<![^\W_])(?=[^\W_]*\d)(?=[^\W_]*[A-Za-z])[^\W_]{20,}",
    re.ASCII,
)
"""A long text in base64, or a shorter one of letters and digits."""
_BASE64_KEY = re.compile(r"(?=[A-Za-z\d+/]{20,200}$)(?=.*[A-Z]{2})(?:.*?[a-z\d][A-Z]){3}.*")
_VENDORS_TOKEN = lazy_regex(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[rs]k_(?:live|test)_|sk-|whsec_|npm_|pypi-"
    r"|hf_|AIza|eyJ)(?=[\w.-]{0,200}\d)[\w.-]{20,}|\bA[KS]IA[A-Z\d]{16}\b"
)
# A password may hold `@` or `/` unescaped, so it runs to the last `@` before the next URL.
_URL_PASSWORD = lazy_regex(r"://([^\s:/]*):(?!\d+/)((?:(?!://)[^\s\"])+)@")
_URL_KEY = lazy_regex(r"://([\w.~%-]{16,})(?::[^\s@/]*)?@")
_INNER_SETTING = lazy_regex(r"""(?<![\w.-])([\w.-]++)["']?\s*[=:]\s*["']?([^\s"'&;,]+)""")
_PIECE = lazy_regex(r"""[^\s"':;,{}]{16,}""")


class Credential(NamedTuple):
    """A part of a setting's value that must be masked."""

    text: str
    is_weak: bool = False
    """Whether it is ordinary text, and so can be masked only beside its name."""
    is_phrase: bool = False
    """Whether it is a weak password together with the part of a URL around it."""


@lru_cache(maxsize=1024)
def credentials_in(name: str, value: str, *, in_secret_file: bool) -> tuple[Credential, ...]:
    """The whole value first, if it is one. In a secret file, a random text under any name is."""
    return tuple(dict.fromkeys(_credentials(name, value.strip(), in_secret_file)))


def _credentials(name: str, value: str, in_secret_file: bool) -> Iterator[Credential]:
    if name == "PWD" and not in_secret_file:  # The shell's working folder.
        return
    whole = _by_name(name, value)
    if whole:
        yield whole
        if not whole.is_weak:  # It may be a pair or a document, of which a program prints a part.
            yield from (Credential(it) for it in _PIECE.findall(value) if _RANDOM.search(it))
    elif in_secret_file and _RANDOM.search(value):
        is_one_token = _PIECE.fullmatch(value) and not value.startswith(("/", "~", "."))
        yield from map(Credential, [value] if is_one_token else _RANDOM.findall(value))
    yield from map(Credential, _VENDORS_TOKEN.findall(value))
    for user, password in _URL_PASSWORD.findall(value):
        for found in filter(
            None, (_by_name("password", it) for it in (password, unquote(password)))
        ):
            yield Credential(f"{user}:{password}@", is_phrase=True) if found.is_weak else found
    yield from (Credential(key) for key in _URL_KEY.findall(value) if not _WORDS.fullmatch(key))
    for inner_name, inner in _INNER_SETTING.findall(value) if "=" in value or '"' in value else ():
        if (part := _by_name(inner_name, inner)) and not part.is_weak:
            yield part


def _by_name(name: str, value: str) -> Credential | None:
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    if not _names_credential(words, value):
        return None
    if _NO_SECRET.fullmatch(value) and not _is_random(value):
        return None
    length = len("".join(value.splitlines()))
    if length >= _ALWAYS_MASKED or (length >= _SHORTEST_MASKED and not _WORDS.fullmatch(value)):
        return Credential(value)
    is_weak = _PASSWORD_WORD.fullmatch(words[-1]) and length >= 4
    return Credential(value, is_weak=True) if is_weak else None


def _names_credential(words: list[str], value: str) -> bool:
    """Whether a setting with these words in its name holds one. The value decides close cases."""
    if not words or _DESCRIBES.fullmatch(words[-1]):
        return False
    if words[-1] in _TOPIC_WORD or any(map(_PASSWORD_WORD.fullmatch, words)):
        return True
    if words[-1] == "tokens" and value.isdigit():
        return False
    if not _LOOKUP_KEY.isdisjoint(words[-2:-1]) and words[-1] == "key" and _WORDS.fullmatch(value):
        return False
    if any(map(_KEY_WORD.fullmatch, words)):
        return True
    is_ordinary = _WORDS.fullmatch(value) or _ADDRESS.fullmatch(value)
    return not (_TOPIC_WORD.isdisjoint(words) or is_ordinary)


def _is_random(value: str) -> bool:
    """A key in base64 may begin with `/`, as a path does."""
    return bool(_RANDOM.search(value) or _BASE64_KEY.fullmatch(value))
