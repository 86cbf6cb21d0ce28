"""The flows and the prompts that come with Flux. Each is a file that a person can read."""

from functools import cache
from pkgutil import get_data


@cache
def shipped(name: str) -> str:
    data = get_data("flux.loop", name)
    assert data is not None
    return data.decode()
