import pytest

from tests.support.project import INTENT, call, reply
from tests.support.providers import StandIn

LOOK = reply(call("glob", pattern="*"))
ONE_CALL = (70 * 1.25 + 30 * 0.125 + 10 * 10) / 1e6  # The stand-in's tokens, at gpt-5's prices.


def test_tokens_and_cost_by_model_session_and_day(project):
    with StandIn("openai", ["One", "Two", "Three"]) as api:
        project.env |= api.env
        first = project.json("run", "-m", "openai/gpt-5", "Hi")["session"]
        project.flux("run", "-c", "Again")
        project.flux("run", "-m", "openai/unheard-of", "Hi")
    known, unknown = project.json("usage")
    assert (known["model"], known["calls"], known["usage"]["input_tokens"]) == (
        "openai/gpt-5",
        2,
        200,
    )
    assert (known["cost_usd"], unknown["cost_usd"]) == (pytest.approx(2 * ONE_CALL), None)
    assert project.json("usage", first) == [known]
    assert sorted(row["calls"] for row in project.json("usage", "--by", "session")) == [1, 2]
    assert sum(row["calls"] for row in project.json("usage", "--by", "day")) == 3
    assert project.json("usage", "--since", "2999-01-01") == []
    table = project.flux("usage").stdout.splitlines()
    assert table[2].endswith("unknown") and table[3].endswith("+ unknown")


def test_the_share_of_input_that_was_read_from_the_cache(project):
    with StandIn("anthropic", ["One"]) as api:
        project.env |= api.env
        project.flux("run", "-m", api.model, "Hi")
    assert project.json("usage")[0]["cache_share"] == 0.3
    header, row = project.flux("usage").stdout.splitlines()
    assert row[header.index("CACHED") :].startswith("30% ")


def test_a_forks_copied_calls_are_counted_once(project):
    project.flux("run", "-m", project.script("One", INTENT, "Two"), "Hi")
    project.flux("run", "-c", "Again")
    last = project.json("show", "last", "--kind", "model.call")[-1]["step"]
    assert project.flux("fork", "last", "--at", last).stdout == "Two\n"
    assert [row["calls"] for row in project.json("usage")] == [4]


def test_max_cost_stops_a_run_before_its_next_call(project):
    with StandIn("openai", [INTENT, LOOK, LOOK, "Done"]) as api:
        project.env |= api.env
        done = project.flux("run", "-m", "openai/gpt-5", "--max-cost", str(1.5 * ONE_CALL), "Go")
    assert (done.returncode, "--max-cost" in done.stderr, len(api.requests)) == (1, True, 2)


def test_max_cost_needs_a_price_which_the_config_can_give(project):
    flow = project.flow_file('flow f\n  repeat 3\n    ai.reason("Why?")')
    with StandIn("openai", ["Because"] * 3) as api:
        project.env |= api.env
        command = ("flow", "run", flow, "-m", api.model, "--max-cost", "1")
        assert (project.flux(*command).returncode, api.requests) == (2, [])
        project.configure(f'[prices."{api.model}"]\ninput = 10000\noutput = 0')
        assert (project.flux(*command).returncode, len(api.requests)) == (1, 1)
    assert project.json("usage")[0]["cost_usd"] == 1


def test_a_server_that_reports_no_usage_is_not_taken_for_free(project):
    event = b'data: {"choices":[{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'
    flow = project.flow_file('flow f\n  repeat 3\n    ai.reason("Why?")')
    with StandIn("openai", [{"raw": event + b"data: [DONE]\n\n"}] * 3) as api:
        project.env |= api.env
        done = project.flux("flow", "run", flow, "-m", "openai/gpt-5", "--max-cost", "1")
    assert ("reports no usage" in done.stderr, len(api.requests)) == (True, 1)
    [row] = project.json("usage")
    assert (row["cost_usd"], row["cache_share"]) == (None, None)


@pytest.mark.parametrize("amount", ["nan", "0", "-1", "inf"])
def test_max_cost_is_a_real_amount(project, amount):
    assert project.flux("run", "-m", "mock", "--max-cost", amount, "Hi").returncode == 2
