"""Tells a file that only has a secret file's name. In any doubt, it holds a credential."""

import posixpath
import re

from flux.regexes import lazy_regex

_LARGEST = 1024 * 1024
_PUBLIC_BLOCK = lazy_regex(
    r"-----BEGIN (CERTIFICATE(?: REQUEST)?|(?:RSA )?PUBLIC KEY|\w+ PARAMETERS|X509 CRL)-----"
    r"[\w+/=\s]*+-----END \1-----"
)
_SUSPECT = lazy_regex(
    r"key|token|secret|pass|pw|auth|cred|salt|private|dsn|webhook|://\S*[@?]|[\0\ufffd]", re.I
)
_SETTING = lazy_regex(r"(?:export )?[@\w.:-]+?(?:\s*=|:\s|:$)(.*)|[#;](.*)|\[[\w. -]*\]|")
_LONG_WORD = lazy_regex(r"[\w+-]{16}|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{8}", re.I)


def may_hold_credentials(path: str, content: bytes) -> bool:
    """False only for public PEM blocks, and for plain settings that neither name nor show one."""
    if len(content) > _LARGEST:
        return True
    text = _PUBLIC_BLOCK.sub("", content.decode("utf-8-sig", errors="replace")).strip()
    if text and _SUSPECT.search(f"{posixpath.basename(path)} {text}"):
        return True
    settings = (_SETTING.fullmatch(line.strip()) for line in text.splitlines())
    return any(not it or _LONG_WORD.search(it[1] or it[2] or "") for it in settings)
