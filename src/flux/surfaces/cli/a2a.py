"""`flux a2a`: one `a2a.send`, as a flow. Typing a URL approves it, and grants its origin alone."""

import asyncio
import os
import re
import shlex

import click
from msgspec import Struct
from msgspec.structs import replace

from flux import http
from flux.envelope.approval import Request, Review
from flux.exceptions import UserError
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.host.run import Outcome
from flux.net.urls import parse_url
from flux.present import terminal
from flux.surfaces.cli.options import json_flag
from flux.surfaces.cli.run_flags import (
    EXIT_CODES,
    RunCommand,
    RunFlags,
    host_options,
    print_outcome,
)
from flux.values import Object

_FLOW = """\
flow a2a(url: String, message: String, task: String, secret: String)
  return a2a.send(url, message, task, secret)
"""
_OWN_TOKEN = "FLUX_LOCAL_TOKEN"
_POSITION = re.compile(r"^<source>:\d+:\d+: ")
_STATUSES = {"completed": "done", "input-required": "awaiting", "auth-required": "awaiting"}


class _Typed(Struct):
    """Approves the flow's one call, which is just what the user typed."""

    user: str

    async def review(self, request: Request) -> Review:
        return Review(True, self.user)


@click.command(cls=RunCommand)
@click.argument("url")
@click.argument("prompt")
@click.option("--task", metavar="ID", help="Answer the question of this task.")
@click.option("--token-variable", metavar="NAME", help="The variable that holds a bearer token.")
@json_flag
@host_options
def a2a(
    flags: RunFlags, url: str, prompt: str, task: str | None, token_variable: str | None
) -> int:
    """Send a message to an A2A agent, and print its answer."""
    if not prompt.strip():
        raise UserError("the prompt is empty")
    host = flags.host()
    options, target, secret = _options_for(host, flags, url, token_variable)
    inputs = {"url": target, "message": prompt, "task": task or "", "secret": secret}
    outcome = asyncio.run(_send(host, options, inputs))
    if outcome.status != "done":
        if outcome.pending and not flags.as_json:
            terminal.err(f"in doubt: {outcome.pending[0].get('why')}", "yellow")
        # A place in our own flow would tell the user nothing.
        outcome = replace(outcome, error=outcome.error and _POSITION.sub("", outcome.error))
        return print_outcome(outcome, as_json=flags.as_json, is_turn=False)
    reply, state = outcome.result, outcome.result["state"]
    if flags.as_json:
        terminal.out_json(outcome)
    elif reply["text"]:
        terminal.out_result(terminal.escape_control(reply["text"]))
    elif state == "completed":
        terminal.err("The agent completed the task, and gave no answer.", "yellow")
    if state == "input-required":
        token = ["--token-variable", token_variable] if token_variable else []
        again = shlex.join(["flux", "a2a", url, *token, "--task", reply["task"]])
        terminal.err(f'Input is required. To go on: {again} "your answer"', "yellow")
    elif state != "completed":
        terminal.err(f"task {reply['task']}: {state}", "yellow")
    return EXIT_CODES[_STATUSES.get(state, "failed")]


def _options_for(
    host: Host, flags: RunFlags, url: str, token_variable: str | None
) -> tuple[RunOptions, str, str]:
    """The run's options, the URL to call, and the name of the secret to send, if there is one."""
    target = parse_url(url)
    secret, token = token_variable or "", ""
    if token_variable:
        if not (token := os.environ.get(token_variable, "").strip()):
            raise UserError(f"set {token_variable} to the token of {target.origin}")
    # Under --remote, loopback is another machine's.
    elif not (flags.remote or target.userinfo) and (
        own := http.own_server(flags.context.home, target)
    ):
        target, token = own
        url, secret = str(target), _OWN_TOKEN
    settings = replace(host.settings, private_origin=target.origin)
    if secret:
        host.secrets.register(secret, token)
        settings = replace(settings, web_secrets={secret: (target.host,)})
    return replace(host.options, approver=_Typed(host.caller), settings=settings), url, secret


async def _send(host: Host, options: RunOptions, inputs: Object) -> Outcome:
    async with host:
        await host.prepare()
        return await host.start_flow(
            host.load(_FLOW, "<source>"), inputs, options=options
        ).execute()
