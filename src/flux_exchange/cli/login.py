"""`flux exchange login` and `logout`. The code that comes back is of use only with our verifier."""

import secrets
from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256
from urllib.parse import parse_qsl

import click

from flux.exceptions import UserError
from flux.present.terminal import err, open_browser, out
from flux_exchange.cli.client import NotSignedIn, ask, dev_link, link, session_place

_WAIT_MINUTES = 10
_PASTED_PORT = 8765


@click.command()
@click.option("--no-browser", is_flag=True, help="Sign in elsewhere, and paste the address back.")
def login(no_browser: bool) -> None:
    """Sign in to the Exchange at FLUX_EXCHANGE_URL. One run with --dev needs no sign-in."""
    if dev_link():
        out(f"{link().origin} is your own --dev Exchange, so you need no sign-in.")
        return
    with suppress(NotSignedIn):  # A wrong address should not cost the user a sign-in first.
        ask("GET", "session")
    verifier, origin = secrets.token_urlsafe(48), link().origin
    challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")
    start = f"{origin}/api/signin?challenge={challenge}&port="
    if no_browser:
        err(f"Sign in here. The last page will not load; paste its address.\n{start}{_PASTED_PORT}")
        code = _code_in(click.prompt("Address", hide_input=True, err=True))
    else:
        code = _listen(start)
    try:
        _keep(ask("POST", "signin", "token", body={"code": code, "verifier": verifier})["token"])
    except NotSignedIn:
        raise UserError("that address is too old, or not of this sign-in; start again") from None
    session = ask("GET", "session")
    out("Signed in to {} as {id}, of the tenant {tenant}.".format(origin, **session["principal"]))
    if not session["operator"]:
        err("warning: you are not among FLUX_EXCHANGE_OPERATOR_SUBJECTS", "yellow")


@click.command()
def logout() -> None:
    """End your session, and forget its token."""
    keyring, name = session_place()
    if name not in keyring.read().keys:
        return out(f"You are not signed in to {link().origin}.")
    try:
        with suppress(NotSignedIn):
            ask("DELETE", "session")
    finally:
        _keep(None)
    return out(f"Signed out of {link().origin}.")


def _listen(start: str) -> str:
    import queue
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    arrived: queue.Queue[str] = queue.Queue()

    class Landing(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            code = _code_in(self.path)
            self.send_response(200 if code else 404)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            if code:
                self.wfile.write(b"You can go back to the terminal.")
                arrived.put(code)

        def log_message(self, format: str, *args: object) -> None:
            """The line would show the code."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Landing) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"{start}{server.server_port}"
        err(f"Sign in here. With no browser on this machine, use --no-browser.\n{url}")
        open_browser(url)
        try:
            return arrived.get(timeout=_WAIT_MINUTES * 60)
        except queue.Empty:
            raise UserError(f"nobody signed in within {_WAIT_MINUTES} minutes") from None
        finally:
            server.shutdown()


def _code_in(address: str) -> str:
    return dict(parse_qsl(address.strip().partition("?")[2])).get("code", "")


def _keep(token: str | None) -> None:
    import asyncio

    keyring, name = session_place()

    async def edit() -> None:
        async with keyring.editing() as stored:
            stored.keys.pop(name, None)
            stored.keys |= {name: token} if token else {}

    asyncio.run(edit())
