"""Every flow under cases/ is a test, with what it must do in a comment.

`#=> JSON` is the flow's result. `#! text` is an error that this very line must fail with.
"""

import json
import re
from pathlib import Path

import pytest

from flux.lang.parser import parse
from flux.values import to_json


def cases():
    for file in sorted((Path(__file__).parent / "cases").glob("*.flux")):
        source = file.read_text()
        program, _ = parse(source)
        starts = [declaration.at.line for declaration in program.declarations] + [10**9]
        for flow, end in zip(program.declarations, starts[1:], strict=True):
            if flow.kind == "flow":
                (mark,) = (
                    comment
                    for comment in program.comments
                    if flow.at.line <= comment.at.line < end and re.match("#=>|#!", comment.text)
                )
                yield pytest.param(source, flow.name, mark, id=f"{file.stem}:{flow.name}")


@pytest.mark.parametrize(("source", "entry", "mark"), list(cases()))
def test_case(project, source, entry, mark):
    project.write("a.txt", "one\ntwo\n")
    project.write("docs/b.md", "# B\n")
    outcome = project.run(source, entry=entry, model="mock", assume_yes=True)
    kind, _, expected = mark.text.partition(" ")
    if kind == "#=>":
        assert outcome.error is None
        assert to_json(outcome.result) == to_json(json.loads(expected))
    else:
        assert outcome.error.startswith(f"test.flux:{mark.at.line}:")
        assert expected in outcome.error
