"""`flux exchange login` and `logout`. The returned code is of use only with our PKCE verifier."""

from contextlib import suppress

import click

from flux.exceptions import UserError
from flux.present.terminal import err, open_browser, out
from flux_exchange.cli.client import NotSignedIn, ask, dev_link, link, token_store


@click.command()
@click.option("--no-browser", is_flag=True, help="Sign in elsewhere, and paste the address back.")
def login(no_browser: bool) -> None:
    """Sign in to the Exchange at FLUX_EXCHANGE_URL. One run with --dev needs no sign-in."""
    import asyncio

    from flux.auth.code_flow import challenge_of, new_verifier
    from flux.auth.redirects import PASTED_PORT, query_of, receive_redirect

    if dev_link():
        out(f"{link().origin} is your own --dev Exchange, so you need no sign-in.")
        return
    with suppress(NotSignedIn):  # A wrong address should not cost the user a sign-in first.
        ask("GET", "session")
    verifier, origin = new_verifier(), link().origin
    start = f"{origin}/api/signin?challenge={challenge_of(verifier)}&port="

    async def show(port: int) -> None:
        err(f"Sign in here. With no browser on this machine, use --no-browser.\n{start}{port}")
        open_browser(f"{start}{port}")

    if no_browser:
        err(f"Sign in here. The last page will not load; paste its address.\n{start}{PASTED_PORT}")
        address = click.prompt("Address", hide_input=True, err=True)
    else:
        address = asyncio.run(receive_redirect(0, show, lambda path: "code" in query_of(path)))
    body = {"code": query_of(address).get("code", ""), "verifier": verifier}
    try:
        token = ask("POST", "signin", "token", body=body)["token"]
    except NotSignedIn:
        raise UserError("that address is too old, or not of this sign-in; start again") from None
    keyring, name = token_store()
    asyncio.run(keyring.store_key(name, token))
    session = ask("GET", "session")
    out("Signed in to {} as {id}, of the tenant {tenant}.".format(origin, **session["principal"]))
    if not session["operator"]:
        err("warning: you are not among FLUX_EXCHANGE_OPERATOR_SUBJECTS", "yellow")


@click.command()
def logout() -> None:
    """End your session, and forget its token."""
    import asyncio

    keyring, name = token_store()
    if name not in keyring.read().keys:
        return out(f"You are not signed in to {link().origin}.")
    try:
        with suppress(NotSignedIn):
            ask("DELETE", "session")
    finally:
        asyncio.run(keyring.forget_key(name))
    return out(f"Signed out of {link().origin}.")
