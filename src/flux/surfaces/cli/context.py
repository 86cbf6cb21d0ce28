"""`flux context`. Standard output has the system prompt and nothing else."""

import asyncio

import click

from flux.host.host import Host
from flux.host.preview import preview
from flux.present.terminal import err, one_line, out_json, out_result
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import Object

skill_option = click.option(
    "--skill", "skills", multiple=True, metavar="NAME", help="Turn this skill on."
)


@click.command()
@skill_option
@json_flag
@context_options
def context(cli: CliContext, skills: tuple[str, ...], as_json: bool) -> None:
    """Print the system prompt that a new session would get, and list the skills."""
    found = asyncio.run(_look(cli, skills))
    if as_json:
        out_json(found)
        return
    out_result(found["instructions"])
    err("\nSkills, for --skill NAME:" if found["skills"] else "\nNo skills were found.", "bold")
    for skill in found["skills"]:
        if skill["error"]:
            err(one_line(f"  {skill['name']}: {skill['error']}"), "red")
        else:
            err(one_line(f"  {skill['name']} ({skill['file']}) {skill['description']}", 200))


async def _look(cli: CliContext, skills: tuple[str, ...]) -> Object:
    store, config, caller = cli.store, cli.config(), cli.caller
    async with Host.configured(
        cli.workspace, store=store, config=config, caller=caller, read_repository=True
    ) as host:
        await host.prepare()
        return await preview(host, skills)
