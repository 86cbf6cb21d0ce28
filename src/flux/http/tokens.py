"""Constant-time comparison of secrets."""

import hmac
from hashlib import sha256


def is_same_secret(offered: bytes, expected: bytes) -> bool:
    # Digests have one length, so the comparison does not tell the secret's either.
    return hmac.compare_digest(sha256(offered).digest(), sha256(expected).digest())
