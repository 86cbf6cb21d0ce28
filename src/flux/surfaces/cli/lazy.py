"""A group of commands that imports a command's module only when that command runs."""

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

import click


def reads_as_prompt(argument: str) -> bool:
    """One ASCII word does not, since it may be a mistyped command."""
    return len(argument.split()) > 1 or not argument.isascii()


class LazyGroup(click.Group):
    """`lazy` maps each command's name to `module.attribute` in this package.

    `entry_points` names a group of them, by which the packages above Flux add their commands.
    """

    def __init__(
        self, *args: Any, lazy: Mapping[str, str], entry_points: str | None = None, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self._lazy, self._entry_points = lazy, entry_points

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._lazy, *self._added]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """A long summary is wrapped, where click would cut it."""
        found = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        rows = [(name, each.get_short_help_str(200)) for name, each in found if each]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        if cmd_name in self._lazy:
            module, _, attribute = self._lazy[cmd_name].partition(".")
            command: click.Command = getattr(import_module(f"{__package__}.{module}"), attribute)
            return command
        if cmd_name not in self._added:
            from flux.values import suggestion

            if ctx.resilient_parsing:  # A shell is completing.
                return None
            ctx.fail(f"no command '{cmd_name}'{suggestion(cmd_name, self.list_commands(ctx))}")
        return self._added[cmd_name]()

    @cached_property
    def _added(self) -> dict[str, Callable[[], click.Command]]:
        from importlib.metadata import entry_points

        found = entry_points(group=self._entry_points) if self._entry_points else ()
        return {each.name: each.load for each in found}
