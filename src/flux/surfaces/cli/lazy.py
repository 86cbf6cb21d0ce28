"""A group of commands that imports a command's module only when that command runs."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    """`lazy` maps each command's name to `module.attribute` in this package."""

    def __init__(self, *args: Any, lazy: Mapping[str, str], **options: Any) -> None:
        super().__init__(*args, **options)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._lazy]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        if cmd_name not in self._lazy:
            from flux.values import suggestion

            ctx.fail(f"no command '{cmd_name}'{suggestion(cmd_name, self.list_commands(ctx))}")
        module, _, attribute = self._lazy[cmd_name].partition(".")
        command: click.Command = getattr(import_module(f"{__package__}.{module}"), attribute)
        return command
