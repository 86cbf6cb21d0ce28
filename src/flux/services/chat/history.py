"""The history of submitted prompts, kept in the Flux home for its owner only."""

from pathlib import Path

import msgspec

from flux.present.terminal import escape_control
from flux.settings.config import PROMPT_HISTORY
from flux.settings.file_io import replace_text
from flux.values import to_json

_MOST = 500
_LONGEST = 10_000


class History:
    def __init__(self, home: Path) -> None:
        self._file = home / PROMPT_HISTORY

    def read(self) -> list[str]:
        """Oldest first. A file that is missing or damaged holds nothing."""
        try:
            texts = msgspec.json.decode(self._file.read_bytes(), type=list[str])
        except (OSError, ValueError, msgspec.DecodeError):
            return []
        return [*map(escape_control, texts)]

    def add(self, redacted: str) -> None:
        if len(redacted) <= _LONGEST:
            earlier = [text for text in self.read() if text != redacted]
            replace_text(self._file, to_json([*earlier, redacted][-_MOST:]))
