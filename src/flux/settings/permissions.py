"""The rules that a program or a command gives. One with a mistake is refused, never ignored."""

import logging
from collections.abc import Container, Iterable, Iterator

from flux.built_in import WITH_SHELL
from flux.envelope.rules import CONNECT, Decision, Rule, parse_rule
from flux.exceptions import UserError
from flux.values import suggestion

_SDK_TOOLS = ("file_read", "file_write", "shell")


def given_rules(decision: Decision, texts: Iterable[str], workspace: str) -> Iterator[Rule]:
    origin = f"Flux({decision}=)"
    if isinstance(texts, str):
        raise UserError(f"{origin} takes a list of rules, as in [{texts!r}]")
    for text in texts:
        rule = parse_rule(text, decision, origin, workspace=workspace)
        check_rule(rule, strict=False)
        yield rule


def check_rule(rule: Rule, *, strict: bool = True, plugins: Container[str] = ()) -> None:
    """A rule that can match nothing must not pass for a closed door.

    A program's tools have any name, so unless `strict`, one near a built-in's gets only a warning.
    """
    if rule.op in (*_SDK_TOOLS, CONNECT):
        return
    plugin, dot, _ = rule.op.partition(".")
    if dot and plugin in plugins:
        if rule.pattern:
            raise _no_subject(rule)
        return
    named = [operation for name, operation in WITH_SHELL.items() if rule.names(name)]
    if not named:
        problem = f"{rule.origin}: there is no built-in operation '{rule.op}'"
        if hint := suggestion(rule.op, WITH_SHELL, 0.8):
            if strict or rule.pattern:
                raise UserError(problem + hint)
            logging.getLogger("flux").warning("%s%s", problem, hint)
        if rule.pattern:  # A program's own op can have that name, but it has no subjects.
            raise UserError(f"{problem}; `flux ops` lists them")
    elif rule.pattern and not any(operation.subjects for operation in named):
        raise _no_subject(rule)


def _no_subject(rule: Rule) -> UserError:
    return UserError(f"{rule.origin}: {rule.op} has no subject; write the rule as '{rule.op}'")
