"""Placeholders for large pastes. A paste shows in a draft as a few words, and is sent whole."""

from flux.present.terminal import escape_control
from flux.services.chat.images import Images


class Pastes:
    def __init__(self, longest_shown: int) -> None:
        self._longest_shown = longest_shown
        self._texts: dict[str, str] = {}

    def take(self, pasted: str, draft: str, images: Images) -> str:
        """What a paste puts in the draft. An image's path attaches it, but not in a `!command`."""
        label = None if draft.startswith("!") else images.attach_pasted(pasted)
        return label or self.stand_in(pasted)

    def stand_in(self, pasted: str) -> str:
        text = pasted.replace("\r\n", "\n").replace("\r", "\n")
        if len(text) <= self._longest_shown:
            return escape_control(text)
        label = f"[paste {len(self._texts) + 1}: {len(text):,} characters]"
        self._texts[label] = text
        return label

    def filled_in(self, text: str) -> str:
        for label, pasted in reversed(self._texts.items()):
            text = text.replace(label, pasted)
        return text
