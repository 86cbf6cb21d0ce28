"""Pagination: merges a read's pages. A vendor says whether there is more, never where to get it."""

import re

from flux.ops.web.failures import pointed_at
from flux.values import Json, Object, to_text
from flux_connectors.calling.request_builder import Prepared
from flux_connectors.definition import Cursors, Pages

_RELATION = re.compile(r'rel="?(first|prev|next|last)')


class Pager:
    """The state of a paged read: the next request's `arguments`, and its other `query` fields."""

    def __init__(self, prepared: Prepared, arguments: Object) -> None:
        operation = prepared.operation
        declared = operation.quirks.pagination if operation.direction == "read" else None
        self.rule = (declared.page or declared.cursor) if declared else None
        self.arguments = dict(arguments)
        self.query: Object = {}
        self.position: Json = None
        """The number or the cursor of the page that comes next."""
        self._inputs = {each.parameter.on_wire: each for each in prepared.inputs}
        self._inputs |= {each.parameter.name: each for each in prepared.inputs}
        self._seen_cursors: list[Json] = [""]  # An empty one ends the read, as a repeat does.
        self._full = 0
        self._last: Json = None
        if isinstance(self.rule, Pages):
            self._start(self.rule)

    def take(self, body: Json, page: Object) -> tuple[Json, bool]:
        """The body so far with this page's merged in, and whether to ask for another."""
        if isinstance(self.rule, Cursors):
            self._seen_cursors.append(self._get(self.rule.cursor_param))
            self.position = pointed_at(page["body"], self.rule.next_cursor_pointer)
            more = type(self.position) in (str, int) and self.position not in self._seen_cursors
            self._set(self.rule.cursor_param, self.position)
            return _merged(body, page["body"]), more
        assert self.rule
        if (items := _items(page["body"])) == self._last:  # Asked past its end, it repeats itself.
            return body, False
        self._last, self._full = items, self._full or len(items)
        self.position += 1
        self._set(self.rule.page_param, self.position)
        links = _RELATION.findall(page["headers"].get("link", "").lower())
        more = "next" in links if links else len(items) >= self._full
        return _merged(body, page["body"]), bool(items) and more

    def _start(self, rule: Pages) -> None:
        given = self._inputs.get(rule.page_param)
        schema = given.parameter.schema if given else {}
        first = 0 if schema.get("default", schema.get("minimum")) == 0 else 1
        self.position = _whole(self._get(rule.page_param), first)
        self._set(rule.page_param, self.position)
        self._full = rule.page_size or 0
        if rule.size_param and self._get(rule.size_param) is None:
            self._set(rule.size_param, rule.page_size)
        elif rule.size_param:
            # A vendor may give less than was asked for, so only the declared size is trusted.
            self._full = min(_whole(self._get(rule.size_param), 0), self._full)

    def _get(self, name: str) -> Json:
        given = self._inputs.get(name)
        return self.arguments.get(given.name) if given else self.query.get(name)

    def _set(self, name: str, value: Json) -> None:
        if given := self._inputs.get(name):
            self.arguments[given.name] = value
        else:
            self.query[name] = value


def _whole(value: Json, default: int) -> int:
    whole = re.fullmatch(r"([0-9]{1,15})(\.0)?", to_text(value))
    return int(whole[1]) if whole else default


def _items(body: Json) -> list[Json]:
    """A page's longest list."""
    if isinstance(body, dict):
        return max(map(_items, body.values()), key=len, default=[])
    return body if isinstance(body, list) else []


def _merged(earlier: Json, later: Json) -> Json:
    """Lists are joined, unless every page repeats the same one. All else is the last page's."""
    if isinstance(earlier, list):
        return earlier + later if isinstance(later, list) and later != earlier else earlier
    if isinstance(earlier, dict) and _items(earlier):
        fields = later if isinstance(later, dict) else {}
        names = [*fields, *(name for name in earlier if _items(earlier[name]))]
        return {name: _merged(earlier.get(name), fields.get(name)) for name in names}
    return later
