"""The pure functions. They depend on their arguments alone, so no call of one is dispatched."""

from collections.abc import Mapping

from flux.lang.functions import (
    conversions,
    lists,
    numbers,
    objects,
    patterns,
    reductions,
    requests,
    text,
)
from flux.lang.functions.function import Function

FUNCTIONS: Mapping[str, Function] = {
    member.signature.name: member
    for group in (conversions, lists, numbers, objects, patterns, reductions, requests, text)
    for member in vars(group).values()
    if isinstance(member, Function)
}
