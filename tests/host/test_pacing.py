import asyncio
from types import SimpleNamespace

import pytest

from flux import fairness


@pytest.mark.parametrize(("seconds_each", "most_in_a_pass"), [(0, 50), (1, 1)])
def test_a_crowd_goes_on_in_order_and_waits_only_if_it_is_slow(
    monkeypatch, seconds_each, most_in_a_pass
):
    done, progress = [], []
    clock = SimpleNamespace(monotonic=lambda: len(done) * seconds_each)
    monkeypatch.setattr(fairness, "time", clock)

    async def work(number):
        await fairness.give_way()
        done.append(number)

    async def main():
        crowd = asyncio.gather(*map(work, range(50)))
        while not crowd.done():
            before = len(done)
            await asyncio.sleep(0)
            progress.append(len(done) - before)

    asyncio.run(main())
    assert (done, max(progress)) == ([*range(50)], most_in_a_pass)
