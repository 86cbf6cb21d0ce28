import asyncio
import json
import os
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from flux.exceptions import UserError
from flux.journal import records as r
from flux.secrets.registry import Secrets
from flux.settings.file_io import replace_text
from flux.surfaces.report.summary import report
from flux.tools.builtins import FileWriteTool
from tests.support.project import INTENT, call, reply

SECRET = "tok-4f9a1c77e02b5d63"
MARKUP = "</script><!-- <img src=x onerror=alert(1)> $data \u202eevil\x1b[2J"


def export(project, name="run.html", **options):
    file = project.folder / name
    done = project.flux("export", project.store.runs()[0].session, "-o", str(file), **options)
    assert done.returncode == 0, done.stderr
    return file


def data(file):
    return json.loads(file.read_text().partition('id="data">')[2].partition("</script>")[0])


def rows(file):
    return [row for run in data(file)["runs"] for row in run["rows"]]


def errors(project):
    return [row["text"] for row in rows(export(project)) if "errors" in row.get("tags", ())]


def diffs(file):
    return [row["parts"]["diff"] for row in rows(file) if "diff" in row.get("parts", ())]


def incident(project):
    """A turn whose edit is approved, and whose delete is then refused."""
    project.write("app.toml", "name = 'shop'\nworkers = 4\n")
    project.write("notes.txt", MARKUP)
    parked = project.turn(
        INTENT,
        reply(call("read", path="notes.txt")),
        reply(call("edit", path="app.toml", old_string="= 4", new_string="= 40")),
        reply(call("delete", path="notes.txt")),
        MARKUP,
    )
    asyncio.run(project.host(caller="lead").resume(parked.session, approve=True))
    asyncio.run(project.host(caller="sre").resume(parked.session, approve=False, reason="keep it"))


def test_a_review_in_the_browser(project, browser):
    incident(project)
    file = export(project)

    def review(page):
        page.goto(file.as_uri())
        summary, steps = page.locator("#summary"), page.locator("details")
        for told in ("tester", str(project.root), "approved by lead", "refused by sre", "keep it"):
            expect(summary).to_contain_text(told)
        assert page.locator("pre").count() == 0

        page.get_by_label("Model calls").check()
        steps.first.click()
        expect(steps.first.locator("dl")).to_contain_text("Cost")
        assert all("model →" in text for text in steps.all_inner_texts())

        summary.get_by_role("link", name="app.toml", exact=True).click()  # Which the filter hides.
        expect(page.locator(".visited .added")).to_have_text("+workers = 40")
        page.reload()
        expect(page.locator(".visited .removed")).to_be_in_viewport()
        expect(page.locator(".visited dl")).to_contain_text("Rule")

        page.get_by_label("Filter steps").fill("ONERROR")
        page.get_by_role("button", name="Open all").click()
        shown = page.locator("#runs").inner_text()
        assert "</script><!-- <img src=x onerror=alert(1)> $data \\u202eevil\\x1b[2J" in shown
        assert ("\u202e" in page.content(), page.locator("img").count()) == (False, 0)

        page.get_by_label("Filter steps").fill("")
        page.get_by_label("Effects").check()
        expect(steps).to_have_count(1)

        page.set_viewport_size({"width": 390, "height": 800})
        expect(steps.locator("time")).to_be_visible()
        cost = page.get_by_title("COST").last.bounding_box()
        assert cost["x"] + cost["width"] <= 390

    browser.drive(review, project.folder.as_uri())


def test_an_effect_that_waited_is_told_where_and_when_it_ran(project):
    session = project.run('flow f\n  write(path: "a", content: "1")').session
    asyncio.run(project.host().resume(session, approve=True))
    shown = project.flux("show", "last").stdout
    assert shown.index("resumed by") < shown.index("write(")
    records = [replace(each, at=n * 1000) for n, each in enumerate(project.records(session))]
    told = report(session, [("done", records)], Secrets(), {})["runs"][0]["rows"]
    resumed, wrote, ended = told[-3:]
    assert wrote.text.startswith("write(") and resumed.time < wrote.time < ended.time


def test_an_earlier_failure_heads_the_page_and_is_one_error(project):
    session = project.run('flow f\n  read("absent")').session
    project.run("flow f\n  return 1", session=session)
    assert data(export(project))["statuses"] == [["failed", "failed in 1 of 2 runs"]]
    assert [text[:5] for text in errors(project)] == ["read("]


def test_a_refusal_in_a_flow_is_one_error(project):
    session = project.run('flow f\n  write(path: "a", content: "1")').session
    asyncio.run(project.host().resume(session, approve=False))
    assert [text[:6] for text in errors(project)] == ["write("]


def test_a_refusal_in_a_turn_is_one_error(project):
    incident(project)
    (error,) = errors(project)
    assert "refused by sre" in error


def test_waits_that_overlap_count_once(project):
    opened = project.records(project.run("flow f\n  return 1").session)[0]
    waits = [(5000, 4000), (6000, 5500), (3000, 1000), (9000, 1000)]
    answers = [r.Answered(str(at), 1, "lead", ms, at=opened.at + at) for at, ms in waits]
    facts = report("s", [("done", [opened, *answers])], Secrets(), {})["facts"]
    assert (facts["Duration"], facts["Waited for people"]) == ("9.0s", "6.5s")


def test_a_long_run_is_built_as_it_is_reached_and_whole_for_printing(project, browser):
    project.run('flow f\n  repeat 400\n    glob("*")')
    file = export(project)
    ids = [row["id"] for row in rows(file)]

    def read(page):
        page.goto(f"{file.as_uri()}#{ids[-20]}")
        expect(page.locator(".visited .body")).to_be_in_viewport()
        expect(page.locator("details").last).to_contain_text("done")
        assert page.locator("details").count() < len(ids)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("details").count() == len(ids)

    browser.drive(read, project.folder.as_uri())


def test_a_sub_agents_steps_bear_its_name_and_its_calls_their_cost(project):
    project.write("s.json", '["Found"]')
    project.write(".flux/agents/finder.md", "---\ndescription: Finds\nmodel: mock/s.json\n---\nGo")
    project.run('flow f\n  task(role: "finder", task: "Go")', model="mock", assume_yes=True)
    (asked,) = (row for row in rows(export(project)) if "models" in row.get("tags", ()))
    assert (asked["agent"], asked["facts"]["Cost"]) == ("finder", "$0.0000")


def test_diffs_come_from_the_journal_even_when_the_workspace_is_gone(project):
    project.write("a", "one\ntwo\n")
    source = """
        flow f
          edit(path: "a", old_string: "two", new_string: "2")
          append(path: "a", content: "three\\n")
          move(from: "a", to: "b")
          write(path: "b", content: "new\\n")
          delete("b")
    """
    project.run(source, assume_yes=True)
    assert project.flux("undo", "last", "--yes").returncode == 0
    shutil.rmtree(project.root)
    assert diffs(export(project, cwd=project.folder)) == [
        "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n",
        "(after its first 6 bytes)\n--- a/a\n+++ b/a\n@@ -0,0 +1 @@\n+three\n",
        "rename from a\nrename to b\n",
        "--- a/b\n+++ b/b\n@@ -1,3 +1 @@\n-one\n-2\n-three\n+new\n",
        "--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-new\n",
        "--- /dev/null\n+++ b/a\n@@ -0,0 +1,2 @@\n+one\n+two\n",
    ]


def test_a_secret_that_is_registered_after_the_run_is_masked(project):
    project.write("a", f"key {SECRET}\nport 1\n")
    source = f"""
        flow f
          read("a")
          edit(path: "a", old_string: "port 1", new_string: "port 2")
          write(path: "b", content: "{"." * 45}{SECRET}")
    """
    session = project.run(source).session
    asyncio.run(project.host().resume(session, approve=True))
    assert SECRET in export(project).read_text()

    project.write(".env", f"DEPLOY_TOKEN={SECRET}\n")
    page, records = (export(project, name, cwd=project.folder) for name in ("r.html", "r.jsonl"))
    assert " key [redacted:DEPLOY_TOKEN]\n-port 1\n+port 2\n" in diffs(page)[0]
    assert SECRET[:8] not in page.read_text() + records.read_text()


def test_a_secret_that_was_cut_from_a_saved_file_is_a_mask_in_its_diff(project):
    project.write("a", f"key {SECRET}\n")
    project.run('flow f\n  delete("a")', assume_yes=True, secrets={"OLD": SECRET})
    assert diffs(export(project))[0].endswith("-key [redacted:OLD]\n")


def test_the_records_are_those_of_show_and_whole_where_the_page_cuts(project):
    project.run("flow f(text: String)\n  return text", {"text": "é\u2028" + "x" * 70_000})
    lines = export(project, "RUN.JSONL").read_text().splitlines()
    records = list(map(json.loads, lines))
    assert all(record.pop("chain") for record in records)
    assert records == project.json("show", "last")
    result = rows(export(project))[-1]["parts"]["result"]
    assert result.endswith("x\n… cut at 64,000 of 70,002 characters") and len(result) < 64_100


def test_the_file_is_private_and_a_refusal_leaves_it_alone(project):
    project.run("flow f\n  return 1")
    page, text = project.write("run.html", "mine"), project.write("run.txt", "mine")
    refused = project.flux("export", "last", "-o", "run.txt")
    assert (refused.returncode, ".html or .jsonl" in refused.stderr) == (2, True)
    assert project.flux("export", "nonesuch", "-o", "run.html").returncode == 2
    assert (page.read_text(), text.read_text()) == ("mine", "mine")
    assert project.flux("export", "last", "-o", "run.html").returncode == 0
    assert (page.stat().st_mode & 0o777, page.read_text()[:9]) == (0o600, "<!doctype")


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(project, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file = project.write("run.html", "mine")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left"):
        replace_text(file, "new")
    assert project.files() == {"run.html": b"mine"}


@pytest.mark.parametrize("word", ["workspace", "input_tokens", "output_tokens"])
def test_a_secret_that_is_a_word_of_the_records_is_a_clear_refusal(project, word):
    project.turn("Hello")
    project.env["OPENAI_API_KEY"] = word
    done = project.flux("export", "last", "-o", "run.html")
    assert (done.returncode, project.files()) == (2, {})
    assert "a secret's value is also part of the records' own format" in done.stderr


def test_a_write_by_the_sdks_tool_has_its_diff(project):
    project.write("a.txt", "old\n")
    tool = FileWriteTool(host=project.host(assume_yes=True))
    asyncio.run(tool.execute(None, {"path": "a.txt", "content": "new\n"}))
    (diff,) = diffs(export(project))
    assert diff.endswith("-old\n+new\n")
