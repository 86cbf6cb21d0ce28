"""The rate limiter of every server, on a clock that the test moves."""

import tracemalloc

from flux.http.rate_limit import Quota, RateLimiter, TooManyRequests


def refusal(limiter, client):
    try:
        with limiter.admit(client):
            return None
    except TooManyRequests as error:
        return error.detail, error.headers["retry-after"]


def test_a_request_that_one_quota_refuses_counts_against_no_other():
    quotas = [Quota(1, "rate", seconds=60), Quota(1, "busy", is_shared=True)]
    limiter = RateLimiter(quotas, lambda: 0)
    with limiter.admit("a"):
        assert refusal(limiter, "b") == ("busy", "1")
    assert [refusal(limiter, "b") for _ in range(2)] == [None, ("rate", "60")]
    assert limiter.under_way == 0


def test_a_crowd_of_clients_cannot_make_it_forget_the_shared_count(monkeypatch):
    monkeypatch.setattr("flux.http.rate_limit._MOST_REMEMBERED", 3)
    quotas = [Quota(1, "own", seconds=60), Quota(10, "all", seconds=60, is_shared=True)]
    limiter = RateLimiter(quotas, lambda: 0)
    assert [refusal(limiter, client) for client in range(11)] == [None] * 10 + [("all", "60")]


def test_clients_that_have_gone_quiet_take_no_memory():
    limiter = RateLimiter([Quota(1, "rate", seconds=1)], iter(range(2000)).__next__)
    tracemalloc.start()
    try:
        assert not any(refusal(limiter, client) for client in range(2000))
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
