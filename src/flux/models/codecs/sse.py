"""A parser of server-sent events. Its output does not depend on where the bytes were split."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from flux.models.codecs.base import WireError
from flux.values import MAX_VALUE_BYTES

_IGNORED_FIELDS = (b"", b"event", b"id", b"retry")
_MAX_STRAY_BYTES = 8192


class SseDecoder:
    """Yields each event's data. The wires repeat an event's name there, so names are dropped."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._data = bytearray()
        self._stray = bytearray()
        self._after_cr = False
        self._is_stream = False

    @property
    def stray(self) -> bytes:
        """The start of the body, if the server sent something other than a stream."""
        return b"" if self._is_stream else bytes(self._stray)

    def feed(self, data: bytes) -> Iterator[bytes]:
        for line in self._lines(data):
            if line:
                self._read_field(line)
            else:
                event = bytes(self._data[:-1])
                self._data.clear()
                if event:
                    yield event
        if len(self._partial_line) + len(self._data) > MAX_VALUE_BYTES:
            raise WireError(f"an event in the stream is over {MAX_VALUE_BYTES >> 20} MB")

    def close(self) -> None:
        """An event that was not ended is dropped, as the standard says."""
        self._read_field(bytes(self._partial_line))

    def _lines(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        *lines, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(self._partial_line + lines[0]).removeprefix(BOM_UTF8)
            self._partial_line.clear()
        self._partial_line += rest
        return lines

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._is_stream = True
            self._data += value.removeprefix(b" ") + b"\n"
        elif name not in _IGNORED_FIELDS and len(self._stray) < _MAX_STRAY_BYTES:
            self._stray += line[:_MAX_STRAY_BYTES] + b"\n"
