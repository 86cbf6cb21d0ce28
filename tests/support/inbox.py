"""A served support agent whose refunds need approval, and the steps of its approvals page."""

import asyncio
import threading
from contextlib import contextmanager

import httpx2
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.routing import Mount

from flux import Agent, tool
from flux.host.driver import Driver
from flux.http import Listener, OneToken
from flux.sdk.hosting import register_agent
from flux.surfaces.server.app import Server
from flux.surfaces.server.settings import ServerSettings
from tests.support.project import call, reply

TOKEN = "the-token-of-this-test"
ORDER = 9007199254740993  # A browser's JSON would round it.
REFUND = reply(call("refund", order=ORDER, note="<img src=x onerror=alert(1)> \u202eevil"))


@contextmanager
def support_server(project, *replies, prefix="", environ=(), **settings):
    """Gives a client, with `url` and the orders `paid`. The server has a thread."""
    paid, ready = [], threading.Event()
    loop, stopping, made = asyncio.new_event_loop(), asyncio.Event(), {}

    @tool(needs_approval=True)
    async def refund(order: int, note: str) -> str:
        """Refund an order."""
        paid.append(order)
        if note == "hang":
            await asyncio.Event().wait()
        return "refunded"

    async def serve():
        model = project.script(*replies or (REFUND, "Done."))
        async with project.host(model=model, environ=project.env | dict(environ)) as host:
            driver = Driver(host, "serve")
            name = register_agent(host, Agent(name="support", tools=[refund], model=model))
            driver.options = replace(driver.options, agent=name)
            chosen = ServerSettings(**{"authenticator": OneToken(TOKEN, "tester")} | settings)
            server = Server(driver, chosen)
            app = Starlette(routes=[Mount(prefix, server.asgi)]) if prefix else server.asgi
            async with Listener(app, "127.0.0.1:0") as listener, server.running(0):
                made["origin"] = listener.url
                ready.set()
                await stopping.wait()

    def run():
        try:
            loop.run_until_complete(serve())
        except Exception as error:
            made["error"] = error
        finally:
            ready.set()
            loop.close()

    thread = threading.Thread(target=run)
    thread.start()
    ready.wait()
    if "error" in made:
        raise made["error"]
    url, headers = made["origin"] + prefix, {"authorization": f"Bearer {TOKEN}"}
    try:
        with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
            http.url, http.origin, http.paid = url, made["origin"], paid
            yield http
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()


def ask(http, text="Refund my order", **options):
    """The request that a new session's turn parks on."""
    (request,) = http.post("/webhook", json={"input": text}, **options).json()["pending"]
    return request


def decide(http, request, decision="allow", **options):
    body = {"fingerprint": request["fingerprint"], "decision": decision}
    return http.post(f"/approvals/{request['id']}", json=body, **options)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def sign_in(page, url, token=TOKEN):
    page.goto(f"{url}/inbox")
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
