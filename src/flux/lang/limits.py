"""Limits on a value's size and depth, enforced wherever a value is built.

Whatever exists can therefore be compared, encoded or shown. While a value is built its size is
counted in characters, which is quick and never too high; `check_size` counts bytes.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TypeAlias, TypeVar

import msgspec

from flux.exceptions import InvalidValue
from flux.values import MAX_VALUE_BYTES, Json, Object

MAX_DEPTH = 100
MAX_CONTAINERS = 16
MAX_DIGITS = 4300
MAX_ROUNDS = 10_000_000
SAFE_BITS = 14_277
"""An integer of this many bits is within MAX_DIGITS, whatever its sign."""

_TOO_HIGH = 10**MAX_DIGITS
_TOO_LOW = -_TOO_HIGH // 10  # JSON decoding counts a minus sign among the digits.
_BYTES_PER_CHARACTER = 6  # As in \u0000.
_SURELY_SHORT = 1024 * 1024

Extent: TypeAlias = tuple[int, int]
"""A container's characters as JSON, and its levels of nesting."""

Container = TypeVar("Container", bound=list[Json] | Object)


def too_deep() -> InvalidValue:
    return InvalidValue(f"a value may nest at most {MAX_DEPTH} levels, and this one is deeper")


def too_many_digits() -> InvalidValue:
    return InvalidValue(f"an integer may have at most {MAX_DIGITS} digits, and this one has more")


def check_length(size: int) -> None:
    """Refuses a value of this size. Ask before building one that may be huge."""
    if size > MAX_VALUE_BYTES:
        limit = f"{MAX_VALUE_BYTES >> 20} MiB"
        raise InvalidValue(f"a value may be at most {limit} as JSON, and this one is larger")


def check_digits(number: int) -> None:
    if not _TOO_LOW < number < _TOO_HIGH:
        raise too_many_digits()


def check_size(value: Json) -> None:
    """Refuses a value that is too large or too deep, however much structure it shares."""
    if isinstance(value, str) and len(value) < _SURELY_SHORT:
        return
    if known_size(value) * _BYTES_PER_CHARACTER <= MAX_VALUE_BYTES:
        return
    is_container = isinstance(value, list | dict)
    size, depth = _weigh(value if is_container else [value], _recent.extent)
    if is_container and (size > MAX_VALUE_BYTES or depth > MAX_DEPTH):
        size, _ = _measure(value)  # An inherited extent may be too high.
    if size * _BYTES_PER_CHARACTER > MAX_VALUE_BYTES:
        check_length(len(msgspec.json.encode(value)))


def bounded(value: Container) -> Container:
    """A container just built, if within the limits. Costs its own length, not its members'."""
    size, depth = _weigh(value, _recent.extent)
    if size > MAX_VALUE_BYTES or depth > MAX_DEPTH:
        size, depth = _measure(value)  # An inherited extent may be too high.
    _recent.keep(value, size, depth)
    return value


def size_of(value: Json) -> int:
    """About how many characters it has as JSON."""
    return _weigh([value], _recent.extent)[0] - 2


def known_size(value: Json) -> int:
    """At least a container's characters as JSON. It is past the limit if it was not measured."""
    extent = _recent.recall(value)
    return extent[0] if extent else MAX_VALUE_BYTES + 1


def measured(value: Json) -> Extent | None:
    """A container's extent, for another process to give to `remember_extent` with its copy."""
    return _recent.extent(value) if isinstance(value, list | dict) else None


def remember_extent(value: Json, extent: Extent | None) -> None:
    if extent:
        _recent.keep(value, *extent)


class Tally:
    """The size of a list that is being collected, refused as soon as it passes the limit."""

    def __init__(self) -> None:
        self._size = 0

    def add(self, item: Json) -> Json:
        self._size += 1 if type(item) is int and -10 < item < 10**9 else size_of(item)
        check_length(self._size)
        return item


def gather(items: Iterable[Json]) -> list[Json]:
    return bounded(list(map(Tally().add, items)))


def joined(lists: Sequence[list[Json]]) -> list[Json]:
    """Their items in one list, whose extent follows from theirs."""
    extents = [_recent.extent(each) for each in lists]
    size, depth = sum(size for size, _ in extents), max(depth for _, depth in extents)
    items = list(chain.from_iterable(lists))
    if size <= MAX_VALUE_BYTES:
        _recent.keep(items, size - len(lists) + 1, depth)
    return items


def inherit_extent(part: Json, whole: Json) -> None:
    """Notes that `part` is no larger than `whole`, which saves measuring it."""
    if isinstance(part, list | dict) and (extent := _recent.recall(whole)):
        _recent.keep(part, *extent)


def _weigh(value: list[Json] | Object, extent_of: Callable[[Json], Extent]) -> Extent:
    size, depth = len(value) + 1, 0
    items: Iterable[Json] = value
    if isinstance(value, dict):
        size += sum(map(len, value)) + 3 * len(value)
        items = value.values()
    for item in items:
        if type(item) is int:
            size += item.bit_length() * 3 // 10 or 1
        elif isinstance(item, str):
            size += len(item) + 2
        elif isinstance(item, (list, dict)):
            item_size, item_depth = extent_of(item)
            size += item_size
            if item_depth > depth:
                depth = item_depth
        else:
            size += 4
    return size, depth + 1


def _measure(value: Json) -> Extent:
    """Visits each container once, and raises at the first that passes a limit."""
    seen: dict[int, Extent] = {}
    level = 0

    def extent_of(container: Json) -> Extent:
        nonlocal level
        if extent := seen.get(id(container)):
            return extent
        level += 1
        if level > MAX_DEPTH:
            raise too_deep()
        size, depth = seen[id(container)] = _weigh(container, extent_of)
        level -= 1
        check_length(size)
        if depth > MAX_DEPTH:
            raise too_deep()
        return size, depth

    return extent_of(value)


class _ExtentCache:
    """The extents of the large containers met lately, so that a loop measures each only once.

    An entry holds its container, so that no other can take its `id`. One that goes unused for a
    whole generation is forgotten.
    """

    SMALLEST = 128
    GENERATION = 128

    def __init__(self) -> None:
        self._young: dict[int, tuple[Json, Extent]] = {}
        self._old: dict[int, tuple[Json, Extent]] = {}
        self._young_size = 0

    def recall(self, container: Json) -> Extent | None:
        if entry := self._young.get(id(container)):
            return entry[1]
        if entry := self._old.get(id(container)):
            self.keep(container, *entry[1])
            return entry[1]
        return None

    def extent(self, container: Json) -> Extent:
        if (extent := self.recall(container)) is None:
            extent = _measure(container)
            self.keep(container, *extent)
        return extent

    def keep(self, container: Json, size: int, depth: int) -> None:
        if size < self.SMALLEST:
            return
        if len(self._young) >= self.GENERATION or self._young_size > MAX_VALUE_BYTES:
            self._young, self._old, self._young_size = {}, self._young, 0
        self._young[id(container)] = container, (size, depth)
        self._young_size += size


_recent = _ExtentCache()
