"""`flux exchange workflow`. A file with errors changes nothing that is published."""

import time
from pathlib import Path

import click

from flux.exceptions import UserError
from flux.present.terminal import err, out, out_json
from flux.settings.file_io import read_text
from flux_exchange.cli.client import ask, json_flag, show


@click.group()
def workflow() -> None:
    """Publish flows as operations, and run them."""


@workflow.command("list")
@json_flag
def list_workflows(as_json: bool) -> None:
    """List the workflows, each with its latest published version."""
    found = ask("GET", "workflows")["workflows"]
    for each in found:
        versions = ask("GET", "workflows", each["id"], "versions")["versions"]
        each["version"] = versions[-1]["version"] if versions else None
    shown = ("id", "version", "title")
    show(found, as_json, "ID VERSION TITLE", lambda it: [*map(it.get, shown)], "No workflows.")


@workflow.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--id", help="By default, the file's name without its suffix.")
@click.option("--title", default="", help="What agents are told that it does.")
def publish(file: Path, id: str | None, title: str) -> None:
    """Save a file over the workflow's draft, and publish it as the next version."""
    source = read_text(file)
    id, body = id or file.stem, {"title": title, "edit": {"mode": "source", "source": source}}
    revisions = {it["id"]: it["revision"] for it in ask("GET", "workflows")["workflows"]}
    if id in revisions:
        draft = ask("PUT", "workflows", id, body=body | {"revision": revisions[id]})
    else:
        draft = ask("POST", "workflows", body=body | {"id": id})
    for each in ask("POST", "workflows", id, "validate")["diagnostics"]:
        err("{}:{line}:{column}: {severity}: {message}".format(file, **each))
    made = ask("POST", "workflows", id, "publish", body={"revision": draft["revision"]})
    out(f"Published version {made['version']} of {made['operation']}.")


@workflow.command()
@click.argument("id")
@click.option("--inputs", metavar="JSON", default="{}", help="Inputs, as one object.")
def run(id: str, inputs: str) -> int:
    """Run the latest version, and print its result. It needs a grant for `workflow.ID`."""
    from flux.surfaces.cli.options import json_option

    if not isinstance(params := json_option("--inputs", inputs), dict):
        raise UserError("--inputs takes a JSON object")
    seen = ask("POST", "workflows", id, "runs", body={"params": params})
    while seen["status"] == "running":
        time.sleep(0.1)
        seen = ask("GET", "workflow-runs", seen["id"])
    if seen["status"] != "succeeded":
        err(f"error: run {seen['id']}: {seen['error'] or seen['status']}", "red")
        return 1
    out_json(seen["result"])
    return 0
