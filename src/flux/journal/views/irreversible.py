"""Tells an approver which actions `flux undo` will not be able to reverse."""

from flux.changes import Rewrite
from flux.journal.records import CONFIRM, Action
from flux.values import MAX_VALUE_BYTES

_CHANGE_NOTHING = frozenset({"read", "model", "network"})
"""A request that may change something also has the effect `send_external`."""
_A_CONTAINER = "judged one by one"
"""How the rule for a container ends. Each call inside it has its own approval."""


def why_irreversible(action: Action) -> str | None:
    """Why an action that is put to an approver cannot be undone, or None if it can."""
    if action.refusal or action.op == CONFIRM or action.rule.endswith(_A_CONTAINER):
        return None
    match action.changes:
        case [] if "process" in action.effects:
            if action.contained and not action.op.startswith("git_"):
                return None
            return "undo restores the workspace's files, but nothing else that it does"
        case [] if not _CHANGE_NOTHING.issuperset(action.effects):
            return "undo restores only files"
        case [Rewrite(before=str())] if action.diff == "":  # Only such a file has an empty diff.
            return f"the file is over {MAX_VALUE_BYTES // 2**20} MiB, too large to keep a copy of"
    return None
