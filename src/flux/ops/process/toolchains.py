"""Shortcuts such as `pytest` and `cargo_test`. Policy sees the command line that each runs."""

import shlex

from msgspec import Struct

from flux.envelope.operation import Operation, optional, parameters
from flux.exceptions import InvalidValue
from flux.journal.records import Subject
from flux.ops.process import outputs
from flux.ops.process.ops import ARGS, CWD, TIMEOUT, UNCONFINED, process_operation
from flux.ops.process.running import run_program
from flux.values import Object, excerpt


class _Operand(Struct, frozen=True):
    """A named argument of a shortcut, such as the path of the tests."""

    name: str
    description: str
    flag: str | None = None
    default: str | None = None


class _Shortcut(Struct, frozen=True):
    """One shortcut: an operation that runs a fixed command."""

    name: str
    command: str
    requires_files: tuple[str, ...]
    operands: tuple[_Operand, ...] = ()
    """A call may give one of them, which comes between `command` and its `args`."""

    def argv(self, arguments: Object) -> list[str]:
        return [*self.command.split(), *self._operand(arguments), *arguments.get("args", ())]

    def subjects(self, arguments: Object) -> list[Subject]:
        fixed = len(self.command.split())
        return [Subject("process", shlex.join(self.argv(arguments)), fixed=fixed)]

    def _operand(self, arguments: Object) -> list[str]:
        given = [operand for operand in self.operands if operand.name in arguments]
        if not given:
            defaults = [operand.default for operand in self.operands if operand.default]
            return [] if arguments.get("args") else defaults
        if len(given) > 1:
            raise InvalidValue(f"{self.name} takes {given[0].name} or {given[1].name}, not both")
        (operand,) = given
        value = arguments[operand.name]
        if value.startswith("-"):
            raise InvalidValue(
                f"{self.name}: the {operand.name} {excerpt(value)} is an option; put it in args"
            )
        return [operand.flag, value] if operand.flag else [value]


_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini", "tox.ini")
_NODE = ("package.json",)
_MAKE = ("Makefile", "makefile", "GNUmakefile")
_RUST = ("Cargo.toml",)
_GO = ("go.mod", "go.work")

_TESTS = _Operand("path", "A file, a folder or a test's id.")
_SCRIPT = _Operand("script", "The file to run.")
_MODULE = _Operand("module", "The module to run, in place of a script.", flag="-m")
_TARGET = _Operand("target", "What to make.")
_CRATE = _Operand("package", "Only this package.", flag="-p")
_PACKAGE = _Operand("package", "The packages; ./... when there are no args.", default="./...")

_SHORTCUTS = (
    _Shortcut("pytest", "pytest", (*_PYTHON, "conftest.py"), (_TESTS,)),
    _Shortcut("python_run", "python3", _PYTHON, (_SCRIPT, _MODULE)),
    _Shortcut("npm", "npm", _NODE),
    _Shortcut("node_run", "node", _NODE, (_SCRIPT,)),
    _Shortcut("make", "make", _MAKE, (_TARGET,)),
    _Shortcut("cargo_check", "cargo check", _RUST, (_CRATE,)),
    _Shortcut("cargo_build", "cargo build", _RUST, (_CRATE,)),
    _Shortcut("cargo_test", "cargo test", _RUST, (_CRATE,)),
    _Shortcut("cargo_clippy", "cargo clippy", _RUST, (_CRATE,)),
    _Shortcut("cargo_fmt", "cargo fmt", _RUST, (_CRATE,)),
    _Shortcut("go_build", "go build", _GO, (_PACKAGE,)),
    _Shortcut("go_test", "go test", _GO, (_PACKAGE,)),
    _Shortcut("go_vet", "go vet", _GO, (_PACKAGE,)),
)


def _operation(shortcut: _Shortcut) -> Operation:
    operands = {
        each.name: optional("string", each.description, minLength=1) for each in shortcut.operands
    }
    return process_operation(
        name=shortcut.name,
        description=f"Run `{shortcut.command}`, and give {{exit_code, stdout, stderr}}.",
        schema=parameters(
            **operands, args=ARGS, cwd=CWD, timeout_secs=TIMEOUT, unconfined=UNCONFINED
        ),
        returns="object",
        requires_files=shortcut.requires_files,
        subjects=shortcut.subjects,
        perform=lambda call: run_program(call, shortcut.argv(call.arguments)),
        view=outputs.view,
    )


OPERATIONS = tuple(map(_operation, _SHORTCUTS))
