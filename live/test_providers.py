"""The doctor and one real edit, for each provider whose key is set. The calls cost money.

`FLUX_TEST_OPENAI=MODEL`, and likewise for each prefix, chooses another model than the one below.
"""

import os

import pytest

from flux.models.names import GPT, GPT_SMALL, SONNET

pytestmark = pytest.mark.timeout(600)

PROVIDERS = {
    "anthropic": (["ANTHROPIC_API_KEY"], SONNET),
    "openai": (["OPENAI_API_KEY"], GPT),
    "openrouter": (["OPENROUTER_API_KEY"], f"openai/{GPT_SMALL}"),
    "aws": (["AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"], f"global.anthropic.{SONNET}"),
}


@pytest.fixture(params=PROVIDERS)
def model(request, project):
    """The provider's model. The command gets the real environment, but a scratch Flux home."""
    prefix = request.param
    variables, usual = PROVIDERS[prefix]
    if not any(os.environ.get(name) for name in variables):
        pytest.skip(f"{prefix}: {' or '.join(variables)} is not set")
    project.env = os.environ | {"FLUX_HOME": str(project.home), "FLUX_STORE": str(project.home)}
    return f"{prefix}/{os.environ.get(f'FLUX_TEST_{prefix.upper()}') or usual}"


def test_the_doctor_finds_no_problem(project, model):
    done = project.flux("doctor", "-m", model, input="")
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_edit_reaches_the_file(project, model):
    project.write("greeting.py", 'print("Helo, world")\n')
    options = ("--allow", "write(greeting.py)", "--max-model-calls", "8")
    prompt = "Fix the spelling of Hello in greeting.py. Change nothing else, and run nothing."
    done = project.flux("run", "-m", model, *options, prompt, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    assert project.read("greeting.py") == 'print("Hello, world")\n'
