"""The caller's identity. The tenant comes from here, and never from a path, a body or a header."""

import re
from typing import Literal

from msgspec import Struct

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""Of a tenant, a label, a service account or a workflow."""
NAME_RULE = "1 to 64 letters, digits, `_` or `-`"


class Principal(Struct, frozen=True):
    kind: Literal["user", "service_account"]
    id: str
    tenant: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}"


LOCAL_USER = Principal("user", "local", "dev")
"""The only user of an Exchange that has no issuer."""
