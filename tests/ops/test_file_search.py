"""A path matches itself as it is spelt, and a search says what it did not search."""

import subprocess

import pytest

from flux.envelope.rules import parse_rule, rule_for
from flux.journal.records import Subject

PATHS = [
    "app/[id]/page.tsx",
    "app/[[...sign-in]]/page.tsx",
    "app/(shop)/[user-id].tsx",
    "{{cookiecutter.name}}/a.py",
    "notes/log [2024-01-31].md",
    "a/x[1]{b,c}.txt",
]


def covers(rule, decision, path):
    return parse_rule(rule, decision, "test").matches("write", Subject("write", path))


@pytest.mark.parametrize("path", PATHS)
def test_a_path_matches_itself_in_a_rule(path):
    for rule in f"write({path})", f"write({path.rpartition('/')[0]}/**)":
        assert covers(rule, "deny", path) and covers(rule, "allow", path)
    assert covers(rule_for("write", Subject("write", path)), "allow", path)


def test_an_allow_rule_on_a_route_covers_no_other_folder():
    assert not covers("write(app/[id]/**)", "allow", "app/d/page.tsx")
    assert covers("write(app/[id]/**)", "deny", "app/d/page.tsx")
    assert covers("write(app/[id]/*.[ch])", "allow", "app/[id]/a.c")
    assert not covers(rule_for("write", Subject("write", "a*b")), "allow", "a\\*b")


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_a_path_matches_itself_in_a_rule_on_a_command(decision):
    rule = parse_rule("proc.run(rm app/[id]/page.tsx)", decision, "test")
    assert rule.matches("proc.run", Subject("process", "rm 'app/[id]/page.tsx'"))


def test_a_path_matches_itself_in_a_search(project):
    paths = [*PATHS, "odd/a[b", "odd/a\\b"]
    for path in *paths, "app/i/page.tsx":
        project.write(path, "hit")
    source = 'flow f(it: String)\n  return [glob(it), grep(pattern: "hit", glob: it)]'
    for pattern, path in *zip(paths, paths, strict=True), ("app/[id]/**", PATHS[0]):
        listed, found = project.run(source, {"it": pattern}).result
        assert listed == [match["path"] for match in found] == [path]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_grep_searches_wide_text(project, encoding):
    project.write("log", "fine\r\nERROR é\r\n".encode(encoding))
    found = project.run('flow f\n  grep("^ERROR é$")').result
    assert found == [{"path": "log", "line": 2, "text": "ERROR é"}]


def test_grep_searches_a_log_with_nuls_and_names_a_binary_file_that_matches(project):
    project.write("log", b"\0\0\0\0ERROR one\nfine\nERROR\0two\n")
    project.write("program", b"\x7fELF\x02\x01\0\0ERROR\xff")
    project.write("image", b"\x89PNG\0\0\xff")
    done = project.flux("flow", "run", project.flow_file('flow f\n  grep("^ERROR|ERROR")\n'))
    assert "ERROR one" in done.stdout and "ERROR two" in done.stdout and "ELF" not in done.stdout
    assert "skipped 1 file with a match in binary data: program" in done.stderr


def test_grep_masks_a_secret_file_that_holds_a_nul(project):
    project.configure('[permissions]\nallow = ["read(.env)"]')
    project.write(".env", b"API_KEY=tok-4f9a1c77e0b3\n\0\0")
    assert project.run('flow f\n  grep("API")').result[0]["text"] == "API_KEY=[redacted:API_KEY]"


def test_a_tracked_file_is_found_under_an_ignored_folder(project):
    tracked = ["a.log", "build/deep/kept", "nested/build/kept"]
    for path in *tracked, "build/gone", "build/made", "build.log":
        project.write(path, "hit")
    project.write(".gitignore", "build/\n*.log\n")
    script = "git init -q; git add -f a.log build/deep build/gone; rm build/gone; cd nested;"
    subprocess.run(f"{script} git init -q; git add build", shell=True, cwd=project.root, check=True)
    listed, found = project.run('flow f\n  return [glob("*"), grep("hit")]').result
    assert listed[1:] == [match["path"] for match in found] == tracked


@pytest.mark.parametrize("names", [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_a_rule_covers_either_unicode_spelling_of_a_name(project, names):
    denied, written = names
    flow = f'flow f\n  write(path: "{written}/a", content: "")'
    outcome = project.run(flow, deny=[f"write({denied}/**)"], assume_yes=True)
    assert (outcome.status, project.files()) == ("denied", {})
