"""The entry point. A command's module is imported only when that command runs."""

import gc
import io
import os
import sys
from importlib import import_module

import click

from flux import __version__
from flux.exceptions import FluxError

_COMMANDS = {
    "run": "turns",
    "resume": "turns",
    "flow": "flows",
    "sessions": "history",
    "show": "history",
    "approvals": "history",
    "ops": "inspection",
    "policy": "inspection",
    "loop": "inspection",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            from flux.values import suggestion

            ctx.fail(f"no command '{cmd_name}'{suggestion(cmd_name, _COMMANDS)}")
        module = import_module(f"{__package__}.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="flux %(version)s")
def flux() -> None:
    """Run agents and flows. Every effect is authorized, approved and recorded.

    Try: flux run -m mock "explain this repository"
    """


def main() -> None:
    from flux.surfaces.cli.terminal import err

    gc.set_threshold(50_000)  # Trees and records are many, small and free of cycles.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    try:
        for argument in sys.argv[1:]:
            argument.encode()
    except UnicodeEncodeError as error:
        err(f"error: the argument {error.object} is not UTF-8", "red")
        sys.exit(2)
    try:
        code = flux.main(prog_name="flux", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        err(error.format_message())
        code = 2
    except click.UsageError as error:
        err(f"error: {error.format_message()}", "red")
        err(f"Try `{error.ctx.command_path if error.ctx else 'flux'} --help`.")
        code = 2
    except FluxError as error:
        # A program's problems come with their own headings.
        err(str(error) if ": error: " in str(error) else f"error: {error}", "red")
        code = 2
    except click.Abort:
        code = 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # That is a reader who has seen enough.
            err(f"error: {error.filename or 'cannot write the output'}: {error.strerror}", "red")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    gc.freeze()  # Nothing is worth collecting on the way out.
    sys.exit(code)
