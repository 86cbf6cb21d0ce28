"""Vectors of unit length, as 32-bit floats, so that cosine similarity is a dot product."""

import heapq
import math
from array import array
from collections.abc import Iterable
from importlib.util import find_spec
from operator import mul

from flux.exceptions import UserError


def unit_vector(numbers: Iterable[float]) -> bytes:
    """What an embedder gave, checked and scaled."""
    try:
        vector = array("d", numbers)
    except TypeError as error:
        raise UserError(f"embed must give one flat vector of numbers: {error}") from None
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise UserError("embed gave a vector that is empty, or has a number that is not finite")
    return array("f", [number / length for number in vector] if length else vector).tobytes()


def length_of(vector: bytes) -> int:
    return len(_floats(vector))


def nearly_equal(one: bytes, other: bytes) -> bool:
    """Whether one model could have given both for one text. Hardware and services add noise."""
    return len(one) == len(other) and math.dist(_floats(one), _floats(other)) < 0.1


class Matrix:
    """The vectors of one namespace, in the order of their ids."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._rows = bytearray()

    @property
    def last_id(self) -> int:
        return self._ids[-1] if self._ids else 0

    def extend(self, rows: Iterable[tuple[int, bytes]]) -> None:
        for id, vector in rows:
            self._ids.append(id)
            self._rows += vector

    def nearest(self, query: bytes, limit: int) -> list[tuple[float, int]]:
        """Scores and ids, best first. Of two as near, the newer comes first."""
        if not self._ids:
            return []
        if find_spec("numpy"):
            return self._nearest_by_numpy(query, limit)
        wanted, rows = _floats(query), _floats(self._rows)
        starts = range(0, len(rows), size := len(wanted))
        scores = (sum(map(mul, wanted, rows[start : start + size])) for start in starts)
        return heapq.nlargest(limit, zip(scores, self._ids, strict=True))

    def _nearest_by_numpy(self, query: bytes, limit: int) -> list[tuple[float, int]]:
        import numpy

        rows = numpy.frombuffer(self._rows, numpy.float32).reshape(len(self._ids), -1)
        # Not `@`, whose threads stall one another on a busy machine.
        scores = numpy.einsum("ij,j->i", rows, numpy.frombuffer(query, numpy.float32))
        least = numpy.sort(scores)[-min(limit, len(scores))]
        best = numpy.flatnonzero(scores >= least)
        return heapq.nlargest(limit, ((float(scores[at]), self._ids[at]) for at in best))


def _floats(vector: bytes | bytearray) -> "memoryview[float]":
    return memoryview(vector).cast("f")
