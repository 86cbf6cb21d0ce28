"""A chat's entries and proposals as the protocol's content: Markdown, diffs and tool calls."""

import os
import re
from collections import deque
from typing import Any

from acp import schema

from flux.services.chat.view import Proposal, Step, Table

_KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "read_many": "read",
    "read_result": "read",
    "glob": "search",
    "grep": "search",
    "write": "edit",
    "edit": "edit",
    "patch": "edit",
    "append": "edit",
    "delete": "delete",
    "move": "move",
    "proc": "execute",
    "bash": "execute",
    "web": "fetch",
    "http": "fetch",
    "intent": "think",
}
"""By an operation's name, up to its first dot."""
_STATUSES: dict[str, schema.ToolCallStatus] = {
    "running": "in_progress",
    "done": "completed",
    "failed": "failed",
}
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def fenced(text: str, language: str = "") -> str:
    """A code block that the text cannot end, so that none of it is read as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def plain(text: str) -> str:
    """Markdown that shows the text as it is, but for its `code spans`."""
    parts = re.split(r"(`[^`\n]+`)", text)
    parts[::2] = (re.sub(r"[\\`*_\[\]<>|]", r"\\\g<0>", part) for part in parts[::2])
    return "".join(parts).replace("\n", "  \n")


def markdown_table(table: Table) -> str:
    rows = [table.header, ("---",) * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(map(plain, row))} |" for row in rows)


def step_fields(step: Step, workspace: str) -> dict[str, Any]:
    """The fields of a step's tool call."""
    kind = _kind(step.op)
    content: list[Any]
    if kind in ("edit", "delete", "move") and step.state == "done" and step.output[:4] == "--- ":
        content = _diff_content(step.output, workspace)
    elif step.op in ("write", "append", "edit", "patch") and step.state == "done":
        content = _unasked_edit(step, workspace)
    else:
        text = "\n".join(filter(None, (step.result, step.output)))
        content = [text_content(fenced(text))] if text else []
    title = f"{step.agent}: " * bool(step.agent) + f"{step.op} {step.subject}".strip()
    return _fields(title, kind, content) | {"status": _STATUSES[step.state]}


def proposal_fields(proposal: Proposal, workspace: str) -> dict[str, Any]:
    """The fields of one tool call that shows all of a batch, since one answer covers it all."""
    content: list[Any] = []
    for action in proposal.actions:
        about = (action.title, action.note, action.caution, action.detail)
        content.append(text_content(fenced("\n".join(filter(None, about)))))
        content += _diff_content(action.diff, workspace) if action.diff else []
    if proposal.always:
        content.append(text_content(fenced(f"Always allow saves {proposal.always}")))
    titles = [action.title for action in proposal.actions]
    kinds = {_kind(title.partition(":")[0]) for title in titles}
    title = f"{proposal.agent}: " * bool(proposal.agent) + "; ".join(titles)
    return _fields(title, kinds.pop() if len(kinds) == 1 else "other", content)


def _fields(title: str, kind: schema.ToolKind, content: list[Any]) -> dict[str, Any]:
    paths = dict.fromkeys(each.path for each in content if each.type == "diff")
    locations = [schema.ToolCallLocation(path=path) for path in paths]
    return {"title": title, "kind": kind, "content": content, "locations": locations}


def _kind(op: str) -> schema.ToolKind:
    return _KINDS.get(op.partition(".")[0], "other")


def text_content(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))


def _unasked_edit(step: Step, workspace: str) -> list[Any]:
    """No diff is recorded for an edit that nobody was asked about, so its arguments are shown."""
    given = step.input
    if "content" in given:
        return [text_content(fenced(text)) for text in (step.result, given["content"])]
    path = os.path.normpath(os.path.join(workspace, given["path"]))
    return [
        schema.FileEditToolCallContent(
            path=path, old_text=edit["old_string"], new_text=edit["new_string"]
        )
        for edit in given.get("edits") or [given]
    ]


def _diff_content(diff: str, workspace: str) -> list[Any]:
    """Each hunk's old and new text. A diff that says more, as of a rename, is shown as it is."""
    lines, hunks = deque(diff.removesuffix("\n").split("\n")), []
    try:
        while lines:
            old, new = lines.popleft(), lines.popleft()
            name = old.removeprefix("--- a/") if new == "+++ /dev/null" else new[len("+++ b/") :]
            path = os.path.normpath(os.path.join(workspace, name))
            while True:
                before, after = _take_hunk(lines)
                was = None if old == "--- /dev/null" else before
                hunks.append(
                    schema.FileEditToolCallContent(path=path, old_text=was, new_text=after)
                )
                if not lines or not _HUNK.match(lines[0]):
                    break
    except (IndexError, ValueError):
        return [text_content(fenced(diff, "diff"))]
    return hunks


def _take_hunk(lines: deque[str]) -> tuple[str, str]:
    """Lines are counted, since a changed line may look like a file's header."""
    if not (header := _HUNK.match(lines.popleft())):
        raise ValueError("not a hunk")
    old_count, new_count = (int(count or 1) for count in header.groups())
    old: list[str] = []
    new: list[str] = []
    while len(old) < old_count or len(new) < new_count:
        line = lines.popleft() if lines else " "  # A step's output has lost its last blank lines.
        if line[:1] not in (" ", "-", "+"):
            raise ValueError("the diff was shortened")
        text = line[1:] + "\n"
        if lines and lines[0].startswith("\\"):  # "\ No newline at end of file"
            lines.popleft()
            text = line[1:]
        old += [text] * (line[0] != "+")
        new += [text] * (line[0] != "-")
    return "".join(old), "".join(new)
