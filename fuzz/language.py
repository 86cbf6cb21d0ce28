"""Any text can be checked, and what parses has a canonical form that formats to itself."""

import re
from collections.abc import Iterator
from pathlib import Path

from flux.built_in import WITH_SHELL
from flux.host.entrypoints import signatures
from flux.lang.check import check
from flux.lang.diagnostics import InvalidProgram, render
from flux.lang.formatting import format_source

_OPERATIONS = signatures(WITH_SHELL)


def seeds() -> Iterator[bytes]:
    for folder in ("examples", "src", "tests"):
        yield from (file.read_bytes() for file in Path(folder).rglob("*.flux"))
    for page in Path("docs").glob("*.md"):
        yield from re.findall(rb"```flux\n(.*?)```", page.read_bytes(), re.DOTALL)


def run(data: bytes) -> None:
    program, problems = check(data.decode(errors="replace"), "fuzz.flux", _OPERATIONS)
    render(problems, program.file, program.source)
    try:
        # Its other error says that the formatter would have damaged the program: a finding.
        text = format_source(program.source, program.file, _OPERATIONS)
    except InvalidProgram:
        return
    assert format_source(text, program.file, _OPERATIONS) == text, "a second pass changes it"
