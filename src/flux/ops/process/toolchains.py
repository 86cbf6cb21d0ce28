"""Common commands of each toolchain, as rows over `proc.run`, judged by the words that they run."""

import shlex

from msgspec import Struct

from flux.envelope.operation import Operation, optional, parameters
from flux.exceptions import InvalidValue
from flux.journal.records import Subject
from flux.ops.process import outputs
from flux.ops.process.ops import ARGS, CWD, TIMEOUT, run_program, spawner
from flux.values import Object, excerpt


class _Operand(Struct, frozen=True):
    name: str
    description: str
    flag: str | None = None
    default: str | None = None


class _Row(Struct, frozen=True):
    """A call may give one of the `operands`, which comes between `command` and its `args`."""

    name: str
    command: str
    requires_files: tuple[str, ...]
    operands: tuple[_Operand, ...] = ()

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

_ROWS = (
    _Row("pytest", "pytest", (*_PYTHON, "conftest.py"), (_TESTS,)),
    _Row("python_run", "python3", _PYTHON, (_SCRIPT, _MODULE)),
    _Row("npm", "npm", _NODE),
    _Row("node_run", "node", _NODE, (_SCRIPT,)),
    _Row("make", "make", _MAKE, (_TARGET,)),
    _Row("cargo_check", "cargo check", _RUST, (_CRATE,)),
    _Row("cargo_build", "cargo build", _RUST, (_CRATE,)),
    _Row("cargo_test", "cargo test", _RUST, (_CRATE,)),
    _Row("cargo_clippy", "cargo clippy", _RUST, (_CRATE,)),
    _Row("cargo_fmt", "cargo fmt", _RUST, (_CRATE,)),
    _Row("go_build", "go build", _GO, (_PACKAGE,)),
    _Row("go_test", "go test", _GO, (_PACKAGE,)),
    _Row("go_vet", "go vet", _GO, (_PACKAGE,)),
)


def _operation(row: _Row) -> Operation:
    operands = {
        each.name: optional("string", each.description, minLength=1) for each in row.operands
    }
    return spawner(
        name=row.name,
        description=f"Run `{row.command}`, and give {{exit_code, stdout, stderr}}.",
        schema=parameters(**operands, args=ARGS, cwd=CWD, timeout_secs=TIMEOUT),
        returns="object",
        requires_files=row.requires_files,
        subjects=row.subjects,
        perform=lambda call: run_program(call, row.argv(call.arguments)),
        view=outputs.view,
    )


OPERATIONS = tuple(map(_operation, _ROWS))
