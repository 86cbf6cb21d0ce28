"""Lists what a release promises, a line for each promise. `make public` writes tests/public.

A line holds nothing that differs between machines, or between versions of Python.
"""

import asyncio
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import httpx2
from fastapi import FastAPI
from fastapi.routing import APIWebSocketRoute

from flux import exceptions
from flux.built_in import WITH_SHELL
from flux.host.driver import Driver
from flux.host.host import Host
from flux.http import OpenOnLoopback
from flux.lang.functions import FUNCTIONS
from flux.services.a2a.card import RPC_PATH
from flux.surfaces.cli.chat import repl
from flux.surfaces.cli.main import flux
from flux.surfaces.server.app import Server
from flux.surfaces.server.settings import ServerSettings
from flux.values import Object
from flux_exchange import app as exchange

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "tests" / "public"

_PACKAGES = {
    "": "agent config context exceptions runner server testing journal.records",
    ".events": "bus",
    ".guardrails": "base builtins",
    ".handoffs": "handoff router",
    ".memory": "base conversation vector",
    ".middleware": "base cache logging rate_limit retry",
    ".models": "anthropic base ollama openai_provider registry",
    ".sessions": "base in_memory sqlite",
    ".streaming": "events",
    ".tools": "base builtins decorator registry",
    ".tracing": "base console file otel",
    ".utils": "pretty schema tokens",
}
MODULES = [
    *(f"flux{package}.{name}" for package, names in _PACKAGES.items() for name in names.split()),
    *(f"flux{package}" for package in _PACKAGES),
    "flux_connectors",
]
_UNPROMISED = re.compile(
    r"Divergence\.at|Error\.(of|passed)|Model\.secrets|Registry\.find|\.(Provider|records\.\w+)\.\w+"
)
"""Members that only Flux itself calls."""
_DUNDERS = ("__aenter__", "__aiter__", "__call__", "__contains__", "__enter__", "__iadd__")


def python() -> Iterator[str]:
    """A class or a function is spelt out under the first of its names."""
    seen: dict[int, str] = {}
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not (inspect.isclass(value) or inspect.isfunction(value)):
                yield f"{path} = {value!r}" if isinstance(value, str) else path
            elif (first := seen.setdefault(id(value), path)) != path:
                yield f"{path} is {first}"
            elif inspect.isclass(value):
                yield from (line for line in _class(path, value) if not _UNPROMISED.search(line))
            else:
                yield _function(path, value)


def _class(path: str, cls: type) -> Iterator[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("flux")]
    own = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    fields = {name for base in ours for name in inspect.get_annotations(base)}
    names = sorted(name for name in {*own, *fields} if name[0] != "_" or name in _DUNDERS)
    if getattr(cls, "_is_protocol", False):
        # On one line, since a new member would break every class that implements it.
        yield f"{path} is a protocol of {', '.join(names)}"
    elif "__init__" in own or hasattr(cls, "__struct_fields__"):
        yield _function(path, cls)
    else:
        yield f"{path}()"
    if issubclass(cls, Exception):
        public = (base for base in ours[1:] if base.__name__ in exceptions.__all__)
        yield from (f"{path} is a {base.__name__}" for base in public)
    for name in names:
        if isinstance(member := getattr(cls, name, None), property | cached_property):
            yield f"{path}.{name}"
        elif inspect.isroutine(member) and name not in fields:
            yield _function(f"{path}.{name}", member)


def _function(path: str, function: Any) -> str:
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{path}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def _default(value: object) -> object:
    is_plain = isinstance(value, str | int | float | None) or value == ()
    return value if is_plain or value is inspect.Parameter.empty else ...


def commands() -> Iterator[str]:
    yield from _command("flux", flux)
    yield from (line for line in _command("flux", repl) if line.startswith("flux -"))
    sources = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    yield from (f"${name}" for name in sorted({*re.findall(r'"(FLUX_[A-Z_]+)"', sources)}))


def _command(path: str, command: click.Command) -> Iterator[str]:
    """Its line has what must be given. Each option then has a line of its own."""
    needed = [
        each.opts[-1] if isinstance(each, click.Option) else _argument(each)
        for each in command.params
        if each.required or isinstance(each, click.Argument)
    ]
    yield f"{path}({', '.join(needed)})"
    for option in command.params:
        if isinstance(option, click.Option):
            default = option.to_info_dict()["default"]
            takes = "" if option.is_flag else f" {option.type.name.split()[0].upper()}"
            takes += "..." if option.multiple else ""
            takes += f" = {default!r}" if default and _default(default) is not ... else ""
            yield from (f"{path} {flag}{takes}" for flag in option.opts + option.secondary_opts)
            flag = option.opts[-1]
            yield from (f"{path} {flag} {word}" for word in getattr(option.type, "choices", ()))
            if option.envvar:
                yield f"{path} {flag} ${option.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            if inner := command.get_command(context, name):
                yield from _command(f"{path} {name}", inner)


def _argument(argument: click.Parameter) -> str:
    many, optional = "..." if argument.nargs < 0 else "", "" if argument.required else "=..."
    return f"{str(argument.name).upper()}{many}{optional}"


def operations() -> Iterator[str]:
    """And the language's functions. Both take arguments by position too."""
    for name, operation in sorted(WITH_SHELL.items()):
        yield f"op {name}({', '.join(_fields(operation.schema))})"
    for name, function in sorted(FUNCTIONS.items()):
        slots = (slot.name + ("" if slot.required else "=...") for slot in function.signature.slots)
        yield f"function {name}({', '.join(slots)})"


def _fields(schema: Object) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        types = [each.get("type", "any") for each in field.get("anyOf", [field])]
        kind = "|".join(each if isinstance(each, str) else "|".join(each) for each in types)
        default = json.dumps(field["default"]) if "default" in field else "..."
        yield f"{name}: {kind}" + ("" if name in schema.get("required", ()) else f"={default}")


def server_routes() -> Iterator[str]:
    async def document() -> Any:
        async with Host(environ={}) as host:
            settings = ServerSettings(authenticator=OpenOnLoopback("anyone"))
            app = Server(Driver(host, "serve"), settings).asgi
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
                return (await http.get("http://127.0.0.1/openapi.json")).json()

    yield from _routes(asyncio.run(document()))
    yield f"POST {RPC_PATH}"


def exchange_routes() -> Iterator[str]:
    app = FastAPI()
    for name in exchange._PARTS:
        app.include_router(router := import_module(f"flux_exchange.{name}").router)
        sockets = (each for each in router.routes if isinstance(each, APIWebSocketRoute))
        yield from (f"WEBSOCKET {each.path}" for each in sockets)
    yield from _routes(app.openapi())


def _routes(document: Object) -> Iterator[str]:
    """Each with its parameters and the fields of its body, and then those of its answers."""

    def schema_in(part: Object) -> Any:
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        name = schema.get("$ref", "").rpartition("/")[2]
        return document["components"]["schemas"][name] if name else schema

    for path, methods in sorted(document["paths"].items()):
        for method, route in sorted(methods.items()):
            given = [
                f"{each['in']} {each['name']}{'' if each['required'] else '=...'}"
                for each in route.get("parameters", ())
                if each["in"] != "path"
            ]
            given += _fields(schema_in(route.get("requestBody", {})))
            head = f"{method.upper()} {path}"
            yield f"{head} (*, {', '.join(given)})" if given else f"{head} ()"
            for status, answer in route["responses"].items():
                if status.startswith("2"):
                    fields = schema_in(answer).get("properties", ())
                    yield f"{head} gives {status}"
                    yield from (f"{head} gives {status} with {name}" for name in fields)


LISTINGS = {
    "python": python,
    "commands": commands,
    "operations": operations,
    "server": server_routes,
    "exchange": exchange_routes,
}


def broken(promised: Iterable[str], now: list[str]) -> list[str]:
    return [
        line for line in promised if line not in now and not any(_extends(new, line) for new in now)
    ]


def _extends(new: str, old: str) -> bool:
    """Whether it only adds parameters that are optional, and that move no other."""
    (head, _, before), (same, _, after) = old.partition("("), new.partition("(")
    if head != same or not before or not after:
        return False
    was, now = ([each for each in text[:-1].split(", ") if each] for text in (before, after))
    placed = was[: next((at for at, each in enumerate(was) if each[0] == "*"), len(was))]
    optional = all("=" in each or each[0] == "*" for each in {*now} - {*was})
    return now[: len(placed)] == placed and {*was} <= {*now} and optional


if __name__ == "__main__":
    for name, listing in LISTINGS.items():
        (FOLDER / f"{name}.txt").write_text("".join(f"{line}\n" for line in listing()), "utf-8")
