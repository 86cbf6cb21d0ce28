"""The exception that Exchange turns into an HTTP error response."""

from collections.abc import Mapping

from flux.values import Json


class Problem(Exception):
    """An HTTP status and the fields of its JSON body, which hold `error` or `refusal`."""

    def __init__(
        self, status: int, headers: Mapping[str, str] | None = None, /, **fields: Json
    ) -> None:
        super().__init__(fields.get("error") or fields.get("message"))
        self.status, self.headers, self.fields = status, headers, fields
