"""A command's body with its arguments filled in. An argument is text, and never runs."""

import re
import shlex
from collections.abc import Sequence

from flux.exceptions import UserError

_SHELL = re.compile(r"(?<!\S)!`([^`\n]+)`|^```!\s*\n(.+?)\n```", re.MULTILINE | re.DOTALL)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$ARGUMENTS\b|\$(\d)(?!\d|[.,]\d)")
_FROM_ZERO = re.compile(r"(?<!print )\$0(?!\d|[.,]\d)")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s`]+))')
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_QUOTED = re.compile(r"""\\.|'[^']*(?P<single>\Z)|'[^']*'|"(?:\\.|[^"\\])*(?:"|(?P<double>\Z))""")
_NESTED = re.compile(r"\$[({\[]|\(\(|<<|[`#]|\$'")
"""Shell syntax after which quotes may not mean what they seem to."""


class Template:
    def __init__(self, body: str, arguments: str) -> None:
        self._arguments = arguments
        self._words = ["".join(groups) for groups in _WORD.findall(arguments)]
        self._first = 0 if _FROM_ZERO.search(body) else 1
        self._is_used = False
        pieces = _SHELL.split(body)
        self._texts = [_PLACEHOLDER.sub(self._in_text, text) for text in pieces[::3]]
        lines = (inline or block for inline, block in zip(pieces[1::3], pieces[2::3], strict=True))
        self.command_lines = [_PLACEHOLDER.sub(self._in_shell, line) for line in lines]
        if arguments and not self._is_used:
            self._texts[-1] += f"\n\nArguments: {arguments}"

    @property
    def mentions(self) -> list[str]:
        """What follows each `@`, which may be a path."""
        found = (match for text in self._texts for match in _MENTION.finditer(text))
        return list(dict.fromkeys(match[1] or match[2].rstrip(".,;:!?)") for match in found))

    def filled(self, outputs: Sequence[str]) -> str:
        """The prompt, given the output of each of `command_lines`."""
        return "".join(text + out for text, out in zip(self._texts, [*outputs, ""], strict=True))

    def _value(self, found: re.Match[str]) -> str | None:
        if not (found[1] or found[2]):
            self._is_used = True
            return self._arguments
        index = int(found[1]) if found[1] else int(found[2]) - self._first
        if not 0 <= index < len(self._words):
            return None
        self._is_used = True
        return self._words[index]

    def _in_text(self, found: re.Match[str]) -> str:
        value = self._value(found)
        return found[0] if value is None else value

    def _in_shell(self, found: re.Match[str]) -> str:
        before = found.string[: found.start()]
        open_quote = next((m.lastgroup for m in _QUOTED.finditer(before) if m.lastgroup), None)
        if found[2] and open_quote == "single":  # Such as awk's $1.
            return found[0]
        if not (value := self._value(found)):
            return ""
        words = self._words if found[0] == "$ARGUMENTS" and not open_quote else [value]
        quoted = shlex.join(words)
        if quoted != " ".join(words) and (_NESTED.search(before) or before.endswith(("\\", "$"))):
            raise UserError(f"this argument cannot be quoted safely in `{found.string}`")
        mark = {"single": "'", "double": '"', None: ""}[open_quote]
        return f"{mark}{quoted}{mark}"
