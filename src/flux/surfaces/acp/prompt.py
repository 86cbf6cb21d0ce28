"""An editor's prompt as a message. A link is only named, so the model reads it under the rules."""

import os
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp import schema

from flux.exceptions import UserError
from flux.media import File, check_files, from_base64
from flux.surfaces.acp.content import fenced


def message_of(blocks: Sequence[object], workspace: str) -> tuple[str, list[File]]:
    """The text, with embedded text after the person's own words, and the images and PDFs."""
    words, embedded, files = "", "", []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words = _joined(words, block.text)
            case schema.ResourceContentBlock():
                words = _joined(words, _name(block.uri, workspace))
            case schema.ImageContentBlock():
                files.append(from_base64(block.data, block.mime_type, "pasted"))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                name = _name(resource.uri, workspace)
                words = _joined(words, name)
                if isinstance(resource, schema.TextResourceContents):
                    embedded += f"\n\n{name}, as the editor has it:\n{fenced(resource.text)}"
                else:
                    files.append(from_base64(resource.blob, resource.mime_type or "", name))
            case _:
                raise UserError("a prompt takes text, links, images and PDFs, and no audio")
    check_files(files)
    text = (words + embedded).strip()
    if not (text or files):
        raise UserError("the prompt is empty")
    if text.startswith("!") and not all(isinstance(b, schema.TextContentBlock) for b in blocks):
        raise UserError("a !command takes only typed text, since all of it would be run")
    return text, files


def _joined(text: str, more: str) -> str:
    return text + " " * bool(text[-1:].strip() and more[:1].strip()) + more


def _name(uri: str, workspace: str) -> str:
    """A file's path, relative if it is in the workspace, with the lines that were selected."""
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    path = unquote(parts.path)
    inside = os.path.realpath(path).removeprefix(workspace + os.sep)
    return (path if os.path.isabs(inside) else inside) + f"#{parts.fragment}" * bool(parts.fragment)
