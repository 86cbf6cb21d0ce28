"""The permission modes in words."""

from flux.envelope.modes import Mode

ABOUT_MODES: dict[Mode, str] = {
    "plan": "reads and read-only commands run, and changes are refused",
    "ask": "reads run, and edits and commands ask",
    "auto": "edits in the workspace and commands in the sandbox run unasked",
}


def without_sandbox(mode: Mode) -> str:
    """What the mode does with commands where no sandbox works."""
    return "commands are refused" if mode == "plan" else "commands still ask"
