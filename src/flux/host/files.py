"""The files that people hand to Flux itself: flows and configuration."""

from pathlib import Path

from flux.exceptions import UserError

LARGEST = 8 * 1024 * 1024


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
        if len(data) > LARGEST:
            raise UserError(f"{path} is larger than 8 MiB, the limit for a source file")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def shipped(name: str) -> str:
    """A file of the agent loop: a flow, or a prompt."""
    return read_text(Path(__file__).parent.parent / "loop" / name)
