"""`flux exchange connection`. No command here shows a secret, or takes one as an argument."""

import os
import sys
from collections.abc import Sequence

import click

from flux.exceptions import UserError
from flux.present.terminal import err, escape_control, out
from flux.values import Object
from flux_exchange.cli.client import ask, json_flag, label_option, show

_LONGEST_INPUT = 128 * 1024
_TAKES_SECRETS = {"allow_extra_args": True}
"""Click's own complaint about an extra argument would quote it."""

_from_env = click.option("--from-env", is_flag=True, help="Read no prompt and no stdin.")


@click.group()
def connection() -> None:
    """Connect to vendors: credentials and settings."""


@connection.command("list")
@json_flag
def list_connections(as_json: bool) -> None:
    """List the connections, with what each holds and lacks."""

    def cells(each: Object) -> Sequence[object]:
        held = ", ".join(it["name"] for it in each["credentials"] if it["held"])
        are_set = ", ".join(it["name"] for it in each["settings"] if it["set"])
        needs = each["needs_credentials"] + _needed(each) if each["defined"] else ["a definition"]
        return each["connector"], each["label"], held, are_set, ", ".join(needs)

    found = ask("GET", "connections")["connections"]
    show(found, as_json, "CONNECTOR LABEL CREDENTIALS SETTINGS NEEDS", cells, "No connections.")


@connection.command(context_settings=_TAKES_SECRETS)
@click.argument("connector")
@click.option("--label", default="default", show_default=True)
@click.option("--credential", "names", metavar="NAME", multiple=True, help="Ask only for this.")
@click.option("--set", "pairs", metavar="NAME=VALUE", multiple=True, help="Give a setting.")
@_from_env
def create(
    connector: str, label: str, names: Sequence[str], pairs: Sequence[str], from_env: bool
) -> None:
    """Make a connection.

    Each credential comes from a hidden prompt or a line of stdin or, where that gives nothing,
    from the environment variable that the connector's definition names.
    """
    declared = _declared(connector)
    credentials, settings = declared["credentials"], []
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise UserError("--set takes NAME=VALUE")
        settings += [(each, value) for each in _settings(declared, name)]
    secrets = _secrets([_credential(declared, name) for name in names] or credentials, from_env)
    users = {
        f"username.{it['name']}": it["user_env"] for it in credentials if it["name"] in secrets
    }
    for each in declared["settings"]:
        if all(each is not given for given, _ in settings):
            value = _env_value(each["name"], users.get(each["field"], ()))
            if not value and each["required"] and sys.stdin.isatty() and not from_env:
                about = f" ({each['help']})" if each["help"] else ""
                value = _prompt(each["label"] + about, hidden=False)
            settings += [(each, value)] if value else []
    supplied = [{"service": it["service"], "field": it["field"], "value": v} for it, v in settings]
    made = ask(
        "POST", *_path_of(connector, label), body={"credentials": secrets, "settings": supplied}
    )
    out(f"Created {connector}/{label}, holding {', '.join(secrets) or 'no credential'}.")
    _warn_about(made)


def _warn_about(made: Object) -> None:
    connector, label = made["connector"], made["label"]
    every = ask("GET", "connections")["connections"]
    others = [it["label"] for it in every if it["connector"] == connector and it["label"] != label]
    which = f" --label {label}" if others or label != "default" else ""
    steps = [f"rotate {connector} {name} --add" for name in made["needs_credentials"]]
    for step in steps + [f"set {connector} {name} VALUE" for name in _needed(made)]:
        err(f"warning: it needs `flux exchange connection {step}{which}`", "yellow")
    if len(others) == 1:
        err(
            f"warning: {connector} now has two connections, so its operations are named"
            f" ID__{others[0]} and ID__{label}. Flows and workflows that call a bare ID fail"
            " until they add the label.",
            "yellow",
        )


@connection.command(context_settings=_TAKES_SECRETS)
@click.argument("connector")
@click.argument("credential", required=False)
@label_option
@click.option("--add", is_flag=True, help="Store one that the connection does not hold yet.")
@_from_env
def rotate(
    connector: str, credential: str | None, label: str | None, add: bool, from_env: bool
) -> None:
    """Replace a credential, which is read as for `create`. If that fails, the old one stays."""
    declared = _declared(connector)
    if credential is None:
        shown = ask("GET", *_path_of(connector, label))["credentials"]
        names = [each["name"] for each in shown if each["held"] != add]
        if len(names) != 1:
            raise UserError(f"name the credential; it can be: {', '.join(names) or 'none'}")
        [credential] = names
    wanted = _credential(declared, credential)
    if not (value := _secrets([wanted], from_env).get(name := wanted["name"])):
        raise UserError(f"no value was given for {name}")
    path = *_path_of(connector, label), "credentials", name
    ask("POST" if add else "PUT", *path, body={"value": value})
    out(f"{'Added' if add else 'Rotated'} {name}.")


@connection.command()
@click.argument("connector")
@click.argument("new_label")
@label_option
def rename(connector: str, new_label: str, label: str | None) -> None:
    """Give a connection another label."""
    ask("PUT", *_path_of(connector, label), body={"label": new_label})
    out(f"It is now {connector}/{new_label}.")


@connection.command("set")
@click.argument("connector")
@click.argument("name")
@click.argument("value", required=False)
@label_option
@click.option("--clear", is_flag=True, help="Remove its value.")
def set_value(connector: str, name: str, value: str | None, label: str | None, clear: bool) -> None:
    """Give a setting its value. A credential is not a setting."""
    if clear != (value is None):
        raise UserError("give either a VALUE or --clear")
    for each in _settings(_declared(connector), name):
        path = *_path_of(connector, label), "settings", each["service"], each["field"]
        ask("DELETE" if clear else "PUT", *path, body=None if clear else {"value": value})
    out(f"{'Cleared' if clear else 'Set'} {name}.")


@connection.command("test")
@click.argument("connector")
@label_option
def verify(connector: str, label: str | None) -> int:
    """Make the connector's harmless `verify` call. Exits with 1 if the vendor refuses it."""
    verdict = ask("POST", *_path_of(connector, label), "verify")
    out(f"{'Works' if verdict['ok'] else 'Failed'}: {verdict['message']}")
    return 0 if verdict["ok"] else 1


@connection.command()
@click.argument("connector")
@label_option
def delete(connector: str, label: str | None) -> None:
    """Erase a connection, with its credentials and settings."""
    ask("DELETE", *_path_of(connector, label))
    out(f"Deleted {connector}/{label}." if label else f"Deleted the connection to {connector}.")


def _path_of(connector: str, label: str | None) -> tuple[str, ...]:
    return ("connections", connector, *(() if label is None else ("instances", label)))


def _needed(view: Object) -> list[str]:
    return [each["name"] for each in view["settings"] if each["required"] and not each["set"]]


def _declared(connector: str) -> Object:
    if click.get_current_context().args:
        raise UserError("a secret is never an argument; give it at the prompt, or on stdin")
    return ask("GET", "catalogue", "connectors", connector, "credentials")


def _credential(declared: Object, name: str) -> Object:
    known: dict[str, Object] = {each["name"]: each for each in declared["credentials"]}
    if not (found := known.get(name) or known.get(f"{declared['connector']}.{name}")):
        # What was typed is not repeated: it may be a secret.
        raise UserError(f"no such credential; there are: {', '.join(known) or 'none'}")
    return found


def _settings(declared: Object, name: str) -> list[Object]:
    """A bare name means that setting in each service that has it."""
    every = declared["settings"]
    found = [
        it for it in every if name in (it["name"], it["field"], f"{it['service']}/{it['name']}")
    ]
    if not found:
        names = ", ".join(dict.fromkeys(each["name"] for each in every))
        raise UserError(f"no such setting; there are: {names or 'none'}")
    return found


def _secrets(wanted: Sequence[Object], from_env: bool) -> dict[str, str]:
    """What is typed or piped comes first, as a variable may still hold the value to be replaced."""
    if from_env or not wanted:
        given = []
    elif sys.stdin.isatty():
        given = [_prompt(_question(each), hidden=True) for each in wanted]
    else:
        given = _lines()
    names = [each["name"] for each in wanted]
    if len(given) > len(names):
        raise UserError(f"stdin has too many lines; give one for each of {', '.join(names)}")
    typed = dict(zip(names, given, strict=False))
    found = {
        it["name"]: typed.get(it["name"]) or _env_value(it["name"], it["env"]) for it in wanted
    }
    return {name: value for name, value in found.items() if value}


def _lines() -> list[str]:
    data = sys.stdin.buffer.read(_LONGEST_INPUT + 1)
    if len(data) > _LONGEST_INPUT:
        raise UserError("stdin is longer than 128 KiB")
    try:
        return [line.strip() for line in data.decode("utf-8-sig").rstrip().splitlines()]
    except UnicodeDecodeError:
        raise UserError("stdin is not UTF-8") from None


def _question(credential: Object) -> str:
    variable = _first_set(credential["env"])
    return f"{credential['label']} (Enter {f'takes ${variable}' if variable else 'skips it'})"


def _prompt(question: str, hidden: bool) -> str:
    answer = click.prompt(escape_control(question), "", hidden, show_default=False, err=True)
    return str(answer).strip()


def _first_set(variables: Sequence[str]) -> str | None:
    return next((each for each in variables if os.environ.get(each, "").strip()), None)


def _env_value(name: str, variables: Sequence[str]) -> str:
    if not (variable := _first_set(variables)):
        return ""
    if not (value := os.environ[variable].strip()).isprintable():
        raise UserError(f"${variable} is not one line of UTF-8 text")
    err(f"Taking {name} from ${variable}.")
    return value
