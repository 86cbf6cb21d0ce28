import asyncio
import os
from base64 import encodebytes

import pytest

from flux.envelope.secret_files import register_secret_files
from tests.support.providers import StandIn

TOKEN = "tok-4f9a1c77e0b3"
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG\nZq9==\n-----END KEY-----"
MASK = "[redacted:S]"


def registered(project):
    host = project.host()
    asyncio.run(register_secret_files(host.system, host.policy, host.secrets))
    return host.secrets


def holding(project, value):
    project.configure('secrets = ["S"]')
    project.env["S"] = value


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY={}",
        "\ufeffexport apiKey = '{}' # note\r\n",
        'db_password="{}"',
        "# OLD_TOKEN={}",
        'SECRET="{}',
        'SECRET="one line\r\n{}\r\n"',
        "SECRET='it\\'s {}'",
        "DATABASE_URL=postgres://app:{}@db:5432/app",
        "REDIS_URL=redis://:p@/{}@cache",
    ],
)
def test_a_secret_is_found_however_it_is_written(project, line):
    project.write(".env", line.format(TOKEN))
    assert TOKEN not in registered(project).redact(project.read(".env"))


def test_other_settings_are_left_alone(project):
    text = (
        "KEY=eleven-char\nKEYBOARD=international\nA_KEY=${ANOTHER_KEY}\nU=https://a:b@c.example\n"
    )
    project.write(".env", text)
    assert registered(project).redact(text) == text


def test_two_files_may_give_one_name_different_values(project):
    project.write(".env", f"KEY={TOKEN}")
    project.write(".env.local", "KEY=another-long-value".encode("utf-16"))
    assert registered(project).redact([TOKEN, "another-long-value"]) == ["[redacted:KEY]"] * 2


def test_a_wildcard_finds_ignored_files_and_bad_ones_stop_nothing(project):
    project.configure('secret_files = ["gone", "pipe", "conf", "/", "*.env"]')
    os.mkfifo(project.root / "pipe")
    project.write(".gitignore", "conf\n")
    project.write("conf/a.env", bytes(range(256)))
    project.write("conf/b.env", f"KEY={TOKEN}")
    assert registered(project).redact(TOKEN) == "[redacted:KEY]"


@pytest.mark.parametrize(
    "call", ['read("api/.env")', 'read_many(paths: ["api/.env"])', 'grep(pattern: "KEY")']
)
def test_a_nested_file_is_registered_as_it_is_read(project, call):
    project.configure('[permissions]\nallow = ["read(api/.env)"]')
    project.write("api/.env", f"KEY={TOKEN}\n")
    assert "KEY=[redacted:KEY]" in str(project.run(f"flow f\n  {call}").result)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_some_lines_of_a_file_show_no_part_of_a_secret(project, end):
    holding(project, PEM)
    project.write("key", f"a\n{PEM}\nb\n".replace("\n", end))
    read = project.run('flow f\n  read(path: "key", offset: 3, limit: 3)')
    assert read.result == f"{MASK}{end}{MASK}{end}b{end}"
    found = project.run('flow f\n  grep(pattern: "Zq9|^b")').result
    assert [(match["line"], match["text"]) for match in found] == [(4, MASK), (6, "b")]


def test_grep_shows_no_part_of_a_wrapped_secret(project):
    holding(project, TOKEN)
    project.write("blob", encodebytes(b"u" * 48 + TOKEN.encode()))
    found = project.run('flow f\n  grep(pattern: "dXV1")').result
    assert found[0]["text"] == "dXV1" * 16 + MASK


@pytest.mark.parametrize(
    ("secret", "content", "old", "part"),
    [
        (TOKEN, "x " * 95 + TOKEN, "x " * 95 + "y", TOKEN[:8]),
        (TOKEN, "x " * 495 + TOKEN, "x " * 95 + "y", TOKEN[:8]),
        (PEM, PEM, "MIIEvQIBADANxxxxxxxx", "BgkqhkiG"),
        (TOKEN, encodebytes(b"u" * 48 + TOKEN.encode()), "dXV1" * 16 + "!", "dG9rLTRm"),
    ],
)
def test_a_failed_edit_shows_no_part_of_a_secret(project, secret, content, old, part):
    holding(project, secret)
    project.write("f", content)
    source = f'flow f\n  edit(path: "f", old_string: "{old}", new_string: "")'
    error = project.run(source, assume_yes=True).error
    assert "the nearest is at line" in error
    assert part not in error


def test_a_shortened_provider_error_shows_no_part_of_a_secret(project):
    holding(project, TOKEN)
    with StandIn("anthropic", [{"status": 400, "error": f"{TOKEN} " * 400}]) as api:
        project.env |= api.env
        failed = project.flux("run", "-m", api.model, "Go")
    assert MASK in failed.stderr and "…" in failed.stderr
    assert "tok-" not in failed.stderr


def test_the_diff_of_a_nested_file_that_was_never_read_shows_no_key(project):
    project.write("api/.env", "API_TOKEN=never-read-before-now\n")
    parked = project.run('flow f\n  write(path: "api/.env", content: "")')
    assert "-API_TOKEN=[redacted:API_TOKEN]" in parked.pending[0]["actions"][0]["diff"]


def test_a_secret_file_that_is_too_large_to_read_is_not_passed_over(project):
    with project.write(".env", f"API_TOKEN={TOKEN}\n").open("r+") as file:
        file.truncate(65 * 1024 * 1024)
    assert registered(project).redact(TOKEN) == "[redacted:API_TOKEN]"
