"""The benchmark's ten-turn session keeps a prefix that a vendor can cache."""

import pytest

from benchmarks import coding_session, prompt_cache


@pytest.mark.parametrize("wire", prompt_cache.WIRES)
def test_a_coding_session_keeps_its_prefix_across_turns_and_a_restart(tmp_path, wire):
    figures = prompt_cache.play_session(wire, tmp_path, coding_session.play_part)
    assert figures.tool_changes <= 2
    assert figures.percent_repeated >= 90
    assert figures.intent_calls == 0


def test_a_changed_tool_list_is_a_miss_and_a_moved_cache_mark_is_not():
    old, new = {"text": "a" * 10_000}, {"text": "b"}
    first = {"messages": [old | {"cache_control": {}}, {"cachePoint": {}}], "tools": ["read"]}
    grown = {"messages": [old, new | {"cache_control": {}}], "tools": ["read"]}
    kept = prompt_cache.figures_of([first, grown], [])
    lost = prompt_cache.figures_of([first, grown | {"tools": ["read", "edit"]}], [])
    assert (kept.tool_changes, round(kept.percent_repeated)) == (0, 50)
    assert (lost.tool_changes, round(lost.percent_repeated)) == (1, 0)
