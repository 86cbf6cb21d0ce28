"""How an operator's commands reach Exchange. A session's token goes only to the origin it is from.

Each of these commands is loaded for `flux --help`, so what is slow to import waits for its use.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import click
import msgspec

from flux.exceptions import RunError, UserError
from flux.net.bodies import read_bounded
from flux.present.terminal import err, out_json, out_table
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.auth.keyring import Keyring
    from flux.integrations.exchange.client import Link

_DEV_URL = "http://127.0.0.1:8080"
_TIMEOUT_SECONDS = 60
_LARGEST = 16 * 1024 * 1024

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
label_option = click.option("--label", help="Which connection, if the connector has several.")


class NotSignedIn(UserError):
    pass


def link() -> Link:
    """For its checked origin and its pinned network. An operator has no service account."""
    from flux.integrations.exchange.client import Link, checked_origin
    from flux.system.environment import EXCHANGE_URL

    return Link(checked_origin(os.environ.get(EXCHANGE_URL, "").strip() or _DEV_URL), None)


def dev_link() -> Link | None:
    """With the operator's token, if the Exchange is this user's own `--dev`."""
    from flux.http import own_server
    from flux.integrations.exchange.client import Link, checked_origin
    from flux.settings.config import flux_home

    own = own_server(flux_home(os.environ), checked_origin(link().origin))
    return Link(*own) if own else None


def token_store() -> tuple[Keyring, str]:
    """Where this origin's token is kept, and its name there."""
    from flux.auth.keyring import Keyring
    from flux.settings.config import flux_home

    return Keyring(flux_home(os.environ)), f"exchange {link().origin}"


def ask(method: str, *steps: str, body: Json = None, query: str = "") -> Object:
    """The answer of the route that `steps` spell out below /api. Raises `UserError`."""
    import asyncio

    if any(step in ("", ".", "..") or "/" in step for step in steps):
        raise UserError("a name cannot be empty, `.` or `..`, or hold a `/`")
    way, (keyring, name) = dev_link() or link(), token_store()
    url = "/".join([way.origin, "api", *(quote(step, safe="") for step in steps)]) + query
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    if token := keyring.read().keys.get(name):
        headers["authorization"] = f"Bearer {token}"
    headers |= way.headers

    async def send() -> tuple[int, bytes]:
        sent = b"" if body is None else msgspec.json.encode(body)
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            aclosing(way.network),
            way.network.request(method, url, headers, sent, allow_private=True) as response,
        ):
            if (content := await read_bounded(response.body, _LARGEST)) is None:
                raise UserError(f"the answer of {way.origin} is larger than 16 MiB")
            return response.status, content

    try:
        return _answer(way.origin, *asyncio.run(send()))
    except (RunError, TimeoutError) as error:
        cause = str(error) or "it timed out"
        raise UserError(f"no answer from Exchange (FLUX_EXCHANGE_URL): {cause}") from None


def _answer(origin: str, status: int, content: bytes) -> Object:
    if status == 204:
        return {}
    with suppress(ValueError, RecursionError):
        answer = msgspec.json.decode(content, type=Object)
        if status < 300:
            return answer
        if answer.get("code") == "dev_token_needed":
            raise UserError(f"{origin} was started with --dev by another user or FLUX_HOME")
        if status == 401:
            raise NotSignedIn(f"you are not signed in to {origin}; run `flux exchange login`")
        if said := answer.get("error") or answer.get("message"):
            is_ambiguous = answer.get("code") == "ambiguous_connection"
            raise UserError(f"{said} with --label" if is_ambiguous else said)
    raise UserError(f"{origin} answered HTTP {status}, and not as Exchange would")


def show(
    found: list[Object],
    as_json: bool,
    header: str,
    cells: Callable[[Object], Sequence[object]],
    if_none: str,
) -> None:
    if as_json:
        out_json(found)
    elif found:
        rows = [tuple("-" if it in (None, "") else str(it) for it in cells(each)) for each in found]
        out_table(tuple(header.split()), rows)
    else:
        err(if_none)
