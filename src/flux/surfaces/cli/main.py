"""The entry point."""

import gc
import io
import logging
import os
import sys

import click

from flux import __version__
from flux.exceptions import FluxError
from flux.present.terminal import err, is_interactive
from flux.surfaces.cli.lazy import LazyGroup, reads_as_prompt

_COMMANDS = {
    "tui": "chat.tui",
    "run": "run.run",
    "resume": "run.resume",
    "cancel": "run.cancel",
    "flow": "flows.flow",
    "sessions": "sessions.sessions",
    "show": "history.show",
    "export": "export.export",
    "verify": "verify.verify",
    "approvals": "history.approvals",
    "ops": "ops_policy.ops",
    "policy": "ops_policy.policy",
    "loop": "ops_policy.loop",
    "context": "context.context",
    "replay": "replay_fork.replay",
    "fork": "replay_fork.fork",
    "diff": "diff.diff",
    "undo": "undo.undo",
    "usage": "usage.usage",
    "auth": "auth.auth",
    "plugin": "plugins.plugin",
    "trust": "trust_doctor.trust",
    "doctor": "trust_doctor.doctor",
    "docs": "docs.docs",
    "a2a": "a2a.a2a",
    "system": "system.system",
    "serve": "serve.serve",
    "app": "apps.app",
    "worker": "service.worker",
    "lsp": "lsp.lsp",
    "acp": "acp.acp",
}


@click.group(
    cls=LazyGroup,
    lazy=_COMMANDS,
    entry_points="flux.commands",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="flux %(version)s")
def flux() -> None:
    """Run agents and flows. Every effect is authorized, approved and recorded.

    With no command, talk to the agent here. That takes the options of `flux tui`, and a first
    prompt in quotes: flux "fix the bug"

    Try: flux run -m mock "explain this repository"
    """


def _command(arguments: list[str]) -> click.Command:
    """The REPL, unless a command or one of the group's own options comes first."""
    if "_FLUX_COMPLETE" in os.environ:  # A shell passes the line so far in a variable.
        arguments = os.environ.get("COMP_WORDS", "").split()[1:] or [""]
    if not arguments and not is_interactive():
        return flux
    first = arguments[0] if arguments else "-"
    if first in ("-h", "--help", "--version") or not (first[:1] == "-" or reads_as_prompt(first)):
        return flux
    from flux.surfaces.cli.chat import repl

    return repl


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err(self.format(record), "yellow")


def main() -> None:
    gc.set_threshold(50_000)  # Trees and records are many, small and free of cycles.
    logging.lastResort = _Warnings(logging.WARNING)  # Silent while a chat shows them itself.
    # As a2a-sdk advises, or importing it warns. Only here is the process ours and not a host's.
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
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
        code = _command(sys.argv[1:]).main(prog_name="flux", standalone_mode=False)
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
