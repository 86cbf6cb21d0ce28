"""A clock that a test moves, so that a timeout passes at a chosen point and not after a wait."""

import time

import pytest


@pytest.fixture
def advance(monkeypatch):
    """`advance(seconds)` moves the monotonic clock, and with it asyncio's timers."""

    def move(seconds):
        before = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: before() + seconds)

    return move
