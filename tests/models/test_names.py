"""The model names that Flux suggests, held to the vendors' own packages.

No test reads the clock. One fails when a newer package announces a shutdown, months before it.
"""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

from flux.models import AnthropicModel, OpenAIModel, names
from flux.models.catalog import ALIASES
from flux.models.prices import cost, listed_window

ROOT = Path(__file__).parents[2]
CLAUDES, GPTS = {names.OPUS, names.SONNET, names.HAIKU}, {names.GPT, names.GPT_SMALL}


def test_openai_lists_each_name_and_has_announced_no_shutdown():
    from openai.types.shared import chat_model

    _, notices = inspect.getsource(chat_model).split("Deprecated values:")
    retired = set(re.findall(r'"([\w.-]+)"', notices))
    assert {"gpt-5", "gpt-4o-mini"} <= retired
    assert set(get_args(chat_model.ChatModel)) - retired >= GPTS


def test_anthropic_lists_each_name_and_has_announced_no_shutdown():
    from anthropic.resources.messages import DEPRECATED_MODELS
    from anthropic.types import Model

    assert set(get_args(get_args(Model)[0])) - DEPRECATED_MODELS.keys() >= CLAUDES


@pytest.mark.parametrize("name", [*sorted(CLAUDES), *(f"openai/{gpt}" for gpt in sorted(GPTS))])
def test_each_name_has_a_price_and_a_window(name):
    assert cost(name, {"input_tokens": 1}, 0, {}) > 0
    assert listed_window(name, None) >= 200_000


def test_aliases_and_defaults_are_current():
    chosen = [*ALIASES.values(), AnthropicModel().name, OpenAIModel().name]
    assert {name.partition("/")[2] for name in chosen} <= CLAUDES | GPTS


def test_the_manual_and_the_source_suggest_no_other_name():
    suggested = re.compile(
        r"""(?:(?:openai|codex)/|Model\(["'])(gpt-[\w.-]*\w)|\b(claude-[a-z]+-\d[\w-]*)"""
    )
    manual = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.*")]

    def found_in(files):
        return {
            (file.name, gpt or claude)
            for file in files
            if file.is_file() and file.name not in ("whats-new.md", "names.py")
            for gpt, claude in suggested.findall(file.read_text(errors="replace"))
        }

    assert ("README.md", names.GPT) in found_in(manual)
    assert [each for each in found_in(manual) if each[1] not in CLAUDES | GPTS] == []
    assert found_in(ROOT.glob("src/**/*.py")) == set()
