"""The images that a person attaches. Each goes with any message that holds its label."""

import os
import shlex
from urllib.parse import unquote, urlsplit

from flux.exceptions import UserError
from flux.media import File
from flux.present.terminal import escape_control

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_LONGEST_PATH = 4096
_CLIPBOARD_READERS = (
    ("wl-paste", "--type", "image/png"),
    ("xclip", "-selection", "clipboard", "-target", "image/png", "-out"),
    ("pngpaste", "-"),
)
_SECONDS_FOR_CLIPBOARD = 2


class Images:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._files: dict[str, File] = {}

    def attach(self, file: File, source: str | None = None) -> str:
        """Gives the label."""
        label = f"[image {len(self._files) + 1}: {escape_control(source or file.name)}]"
        self._files[label] = file
        return label

    def named_in(self, text: str) -> list[File]:
        return [file for label, file in self._files.items() if label in text]

    def attach_pasted(self, pasted: str) -> str | None:
        """The label, if all that was pasted is an image's whole path, as dropping a file gives."""
        path = _path_in(pasted.strip()) if len(pasted) <= _LONGEST_PATH else ""
        if not (os.path.isabs(path) and path.lower().endswith(_SUFFIXES) and os.path.isfile(path)):
            return None
        try:
            return self.attach(File.read(path), path)
        except UserError:  # The path stays as text, where the person sees that it has no label.
            return None

    def attach_clipboard(self) -> str:
        """Gives the label. Raises `UserError` if the clipboard gives no image."""
        import subprocess

        from flux.system.environment import find_outside

        # It runs unconfined, so it must not be a program that the agent could have written.
        readers = [
            (program, *args)
            for name, *args in _CLIPBOARD_READERS
            if (program := find_outside(name, self._workspace, os.environ))
        ]
        if not readers:
            raise UserError("pasting an image needs wl-paste, xclip or pngpaste; or paste its path")
        for argv in readers:
            try:
                done = subprocess.run(
                    argv, input=b"", capture_output=True, timeout=_SECONDS_FOR_CLIPBOARD, check=True
                )
                return self.attach(File(done.stdout, name="clipboard"))
            except (OSError, subprocess.SubprocessError):
                continue
        raise UserError("the clipboard holds no image")


def _path_in(text: str) -> str:
    """A terminal gives a dropped file's path bare, quoted, escaped or as a URL."""
    try:
        if text.startswith("file://"):
            return unquote(urlsplit(text).path)
        (text,) = shlex.split(text)
    except ValueError:
        pass
    return os.path.expanduser(text) if text.startswith("~/") else text
