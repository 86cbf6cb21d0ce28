"""`flux trust` and `flux doctor`."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from importlib import import_module

import click

from flux.auth.accounts import Accounts
from flux.envelope.modes import Mode
from flux.envelope.services import Event, Retrying
from flux.exceptions import FluxError, UserError
from flux.extras import from_extra
from flux.host.catalogue import exchange_in, taken_names
from flux.host.model_check import Finding, Status, check_model
from flux.net.http_transport import HttpTransport
from flux.present.modes import ABOUT_MODES, without_sandbox
from flux.present.terminal import err, one_line, out, out_json
from flux.settings import trust as trusted
from flux.settings.config import PROJECT_FILE, Config, load_config, read_project, widenings
from flux.settings.mcp_json import MCP_FILE, read_mcp_file
from flux.settings.saved_modes import SavedMode
from flux.surfaces.cli.completion import model_option
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.surfaces.cli.plugins import plugins_of, state_of
from flux.values import count

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
@context_options
def trust(context: CliContext, yes: bool, revoke: bool) -> int:
    """Let this project's config widen what is allowed, until that file changes."""
    if revoke:
        trusted.revoke(context.home, context.workspace)
        trusted.revoke(context.home, context.workspace / MCP_FILE)
        out(f"{PROJECT_FILE} is not trusted.")
        return 0
    project, text = read_project(context.home, context.workspace)
    servers = read_mcp_file(context.workspace)
    files = [
        (PROJECT_FILE, context.workspace, text, widenings(project, context.workspace)),
        (MCP_FILE, context.workspace / MCP_FILE, servers.text, servers.widenings),
    ]
    if not (files := [(name, key, text, wider) for name, key, text, wider in files if wider]):
        out(f"There is nothing to trust: {PROJECT_FILE} widens nothing here.")
        return 0
    for name, _, _, wider in files:
        err(f"{name} asks to:", "bold")
        for words in wider:
            err(f"  {one_line(words)}")
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise UserError("there is no terminal to ask on; `flux trust --yes` trusts it unasked")
    if not (yes or click.confirm("Trust it?", err=True)):
        return 3
    for name, key, text, _ in files:
        trusted.trust(context.home, key, text)
        out(f"{name} is trusted until it changes.")
    return 0


@click.command()
@model_option(help="Check this model instead, with a short real exchange.")
@json_flag
@context_options
def doctor(context: CliContext, model: str | None, as_json: bool) -> int:
    """Say what is confined here, or whether a model works, and how to mend what is wrong."""
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            line = f"{finding.status:<8} {finding.topic:<10} {finding.detail}"
            out(one_line(line), _COLOURS[finding.status])

    if model is None:
        for finding in _examine(context):
            report(finding)
    else:
        asyncio.run(_try_model(context, model, report))
    if as_json:
        out_json(findings)
    return int(any(finding.status == "problem" for finding in findings))


async def _try_model(context: CliContext, model: str, report: Callable[[Finding], None]) -> None:
    try:
        async for finding in check_model(model, context.config(), os.environ, _show_retry):
            report(finding)
    except FluxError as error:
        report(Finding("set-up", "problem", str(error)))


def _show_retry(event: Event) -> None:
    if isinstance(event, Retrying):
        err(one_line(event.why), "yellow")


def _examine(context: CliContext) -> Iterator[Finding]:
    try:
        config = load_config(context.home, context.workspace)
        saved_mode = SavedMode(context.home, context.workspace).read()
        sandbox_problem = asyncio.run(context.system().sandbox_problem())
    except FluxError as error:
        yield Finding("set-up", "problem", str(error))
        return
    yield Finding("files", "ok", f"file operations are confined to {context.workspace}")
    yield from _modes(config.policy.mode, saved_mode, sandbox_problem)
    yield from _processes(config, sandbox_problem)
    grants = ", ".join(config.settings.private_web)
    private = f"refused, except {grants}" if grants else "refused"
    yield Finding("network", "note" if grants else "ok", f"private addresses are {private}")
    for warning in config.warnings:
        yield Finding("project", "note", warning)
    if config.untrusted:
        asks = count(len(config.untrusted), "setting")
        yield Finding("project", "note", f"{asks} in {PROJECT_FILE} wait for `flux trust`")
    for name in config.secrets:
        if not os.environ.get(name):
            yield Finding("secrets", "note", f"{name} is listed as a secret, and is not set")
    for folder in dict.fromkeys([context.home, context.store_folder]):
        if folder.exists() and folder.stat().st_mode & 0o077:
            yield Finding("state", "note", f"others can list {folder}; run chmod 700 on it")
    if shutil.which("git") is None:
        yield Finding("git", "note", "git is not installed, so the git operations will fail")
    yield from _plugins(context, config)
    yield from _exchange(config)
    yield _model(config)


def _modes(configured: Mode, saved: Mode | None, sandbox_problem: str | None) -> Iterator[Finding]:
    places = {configured: ""}
    places.setdefault(saved or configured, " in the REPL and TUI, as saved for this workspace")
    for mode, place in places.items():
        if sandbox_problem and mode != "ask":
            yield Finding("mode", "note", f"{mode}{place}: no sandbox, so {without_sandbox(mode)}")
        else:
            yield Finding("mode", "ok", f"{mode}{place}: {ABOUT_MODES[mode]}")


def _processes(config: Config, sandbox_problem: str | None) -> Iterator[Finding]:
    settings = config.settings
    if sandbox_problem:
        yield Finding("sandbox", "problem", f"what needs it is refused: {sandbox_problem}")
    else:
        writable = ", ".join(["the workspace", "a private /tmp", *settings.sandbox.writable])
        hosts = ", ".join([*settings.sandbox.hosts, "the hosts that you or a rule allow"])
        network = "the whole network" if settings.sandbox.network else f"reaches only {hosts}"
        yield Finding("sandbox", "ok", f"bubblewrap works: writes to {writable}; {network}")
    if settings.always_sandbox:
        yield Finding("processes", "ok", "processes run in the sandbox in every mode")
    else:
        detail = "confined under --yes and in plan and auto mode, but not otherwise in ask mode"
        yield Finding("processes", "note", f"{detail}; [sandbox] always = true confines all")
    if settings.outside:
        outside = ", ".join(settings.outside)
        yield Finding("processes", "note", f"[sandbox] outside lets these leave it: {outside}")
    if config.enable_shell:
        yield Finding("shell", "note", "bash is enabled")
    else:
        yield Finding("shell", "ok", "bash is off")


def _plugins(context: CliContext, config: Config) -> Iterator[Finding]:
    if not config.plugins:
        return
    try:
        plugins = plugins_of(context, config)
        with from_extra("mcp", "a plugin", "the mcp package"):
            import_module("mcp")
    except UserError as error:
        yield Finding("plugins", "problem", str(error))
        return
    for name, plugin in config.plugins.items():
        listing = plugins.listing(name)
        notes = [f"{each} is not set" for each in plugin.variables if not os.environ.get(each)]
        if plugin.command and not config.settings.always_sandbox:
            notes.append("it runs on this machine, outside the sandbox")
        status: Status = "problem" if listing and listing.failure else "note" if notes else "ok"
        yield Finding("plugins", status, "; ".join([f"{name}: {state_of(name, listing)}", *notes]))


def _exchange(config: Config) -> Iterator[Finding]:
    async def examine() -> list[Finding]:
        exchange = exchange_in(os.environ, lambda: Accounts(config, os.environ).secrets)
        if exchange is None:
            return []
        async with aclosing(exchange):
            if problem := await exchange.examine(taken_names(())):
                return [Finding("exchange", "problem", f"its operations are withdrawn: {problem}")]
        granted = count(len(exchange.operations), "operation")
        return [Finding("exchange", "ok", f"{exchange.link.origin} grants {granted}")]

    with suppress(UserError):  # Credentials that cannot be read are the model's finding.
        yield from asyncio.run(examine())


def _model(config: Config) -> Finding:
    try:
        accounts = Accounts(config, os.environ)
        if config.model is None:
            return Finding("model", "note", "none is set: pass -m, or set `model` in config.toml")
        accounts.model(config.model, HttpTransport())
    except UserError as error:
        return Finding("model", "problem", str(error))
    detail = f"{config.model} is set up; `flux doctor -m {config.model}` tries it"
    return Finding("model", "ok", detail)
