import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from flux.exceptions import UserError
from flux.surfaces.cli.docs import docs
from flux.surfaces.docs import manual as pages
from flux.surfaces.docs import sources
from flux.surfaces.docs.rendering import html_of
from flux.surfaces.docs.writing import write


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.ids, self.links, self.flows = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        assert tag != "a" or "href" in attrs, "a link to a file that the site lacks"
        self.ids += [attrs["id"]] if "id" in attrs else []
        self.links += [(tag, attrs[key]) for key in ("href", "src") if key in attrs]
        self.flows += [attrs["data-source"]] if "data-index" in attrs else []


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert CliRunner().invoke(docs, ["--out", str(folder)], catch_exceptions=False).exit_code == 0
    return folder, {file.name: Page(file.read_text()) for file in folder.glob("*.html")}


def test_every_link_anchor_and_search_result_resolves(built):
    folder, parsed = built
    links = [(name, *link) for name, page in parsed.items() for link in page.links]
    links += [("", "a", one["path"]) for one in json.loads((folder / "search.json").read_text())]
    assert len(parsed) > len(list(sources.ROOT.glob("docs/*.md")))
    for name, tag, link in links:
        if tag == "a" and link.startswith("https://"):
            continue
        path, _, anchor = unquote(link).partition("#")
        assert not path.startswith("/") and (folder / (path or name)).is_file(), (name, link)
        if anchor and (path or name) not in ("workbench.html", "slides.html"):
            assert parsed[path or name].ids.count(anchor) == 1, (name, link)


def test_every_script_finds_what_it_imports(built):
    scripts = list(built[0].glob("assets/*.js"))
    imported = {
        name for it in scripts for name in re.findall(r'"\./([\w.-]+\.js)"', it.read_text())
    }
    assert "codemirror.min.js" in imported
    assert imported <= {script.name for script in scripts}


def test_every_page_is_in_the_navigation(built):
    assert set(built[1]) <= {link for _, link in built[1]["tour.html"].links}


def test_each_flow_opens_as_the_example_that_it_shows(built):
    folder, parsed = built
    examples, opened = json.loads((folder / "examples.json").read_text()), set()
    for page in (parsed[f"{name}.html"] for name in pages.names()):
        ids = [link.partition("=")[2] for _, link in page.links if "#example=" in link]
        assert [examples[one]["source"] for one in ids] == page.flows
        opened.update(ids)
    assert opened == set(examples) >= {"rust-files", "tour:0", "index:0"}
    assert json.loads((folder / "executor.json").read_text()) == {"state": "none"}


def test_anchors_are_githubs():
    html = html_of("# The `ai.*` ops, & more\n## Exchange's API\n## Größe_1\n## Exchange's API")
    assert Page(html).ids == ["the-ai-ops--more", "exchanges-api", "größe_1", "exchanges-api-1"]


def test_markup_stays_text_and_comments_are_dropped():
    html = html_of(
        '<!-- note -->\n<b>a</b>\n```flux\n"<b>"\n```\n```"><b>\n<b>\n<!-- kept -->\n```'
    )
    assert "<b>" not in html and "note" not in html and "kept" in html


def test_the_readme_may_group_its_pages(monkeypatch):
    table = "| Page | Topic |\n|---|---|\n"
    readme = (
        f"# Flux\n## Manual\n### Learn\n{table}| [Tour](docs/tour.md) | See [git](docs/git.md) |\n"
        "| **Run** | |\n| [Server](docs/server.md), [workers](docs/workers.md) | |\n"
    )
    read = sources.read
    monkeypatch.setattr(sources, "read", lambda name: readme if name == "README.md" else read(name))
    assert (
        '<p>Learn</p><a href="tour.html">Tour</a><p>Run</p><a href="server.html">Server</a>'
        '<a href="workers.html" class="minor">Workers</a><p>More</p>'
    ) in pages.page("index")


def files(**texts):
    return {f"assets/{name}": text.encode for name, text in texts.items()}


def texts_in(folder):
    return {file.name: file.read_text() for file in (folder / "assets").iterdir()}


def test_writing_again_replaces_and_removes_only_what_it_wrote(tmp_path):
    write(files(kept="1", stale="1", edited="1"), tmp_path)
    (tmp_path / "assets/edited").write_text("mine")
    (tmp_path / "assets/own").write_text("mine")
    write(files(kept="2"), tmp_path)
    assert texts_in(tmp_path) == {"kept": "2", "edited": "mine", "own": "mine"}


@pytest.mark.parametrize("name", ["assets/a", "assets/new", ".flux-docs.json"])
def test_a_file_in_the_way_is_named_and_nothing_is_written(tmp_path, name):
    write(files(first="1", a="1"), tmp_path)
    (tmp_path / name).write_text("mine")
    before = texts_in(tmp_path)
    with pytest.raises(UserError, match=name):
        write(files(first="2", a="2", new="2"), tmp_path)
    assert texts_in(tmp_path) == before


def test_a_doctored_record_removes_nothing_outside_the_folder(tmp_path):
    write(files(a="1"), tmp_path / "site")
    (tmp_path / "own").write_text("mine")
    (tmp_path / "site/.flux-docs.json").write_text('{"../own": "foreign"}')
    with pytest.raises(UserError, match=r"flux-docs\.json"):
        write(files(a="1"), tmp_path / "site")
    assert (tmp_path / "own").read_text() == "mine"


def test_nothing_is_written_through_a_link(tmp_path):
    for name in ("site", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "site/assets").symlink_to(tmp_path / "other")
    with pytest.raises(UserError, match="assets"):
        write(files(a="1"), tmp_path / "site")
    assert not list((tmp_path / "other").iterdir())


def test_the_server_gives_the_built_pages_and_no_other_file(manual, built):
    reply = manual.http.get("/tour.html")
    assert reply.content == (built[0] / "tour.html").read_bytes()
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    assert manual.http.get("/executor.json").json() == {"state": "open"}
    assert manual.http.get("/assets/%2e%2e/server.py").status_code == 404


def test_a_search_for_a_command_finds_its_own_section_first(manual, browser):
    def steps(page):
        page.get_by_role("button", name="Search").click()
        page.get_by_role("combobox").fill("flux export")
        expect(page.get_by_role("option").first).to_contain_text("A report for a review")

    manual.drive(browser, steps, "tour.html", entered=False)


OFF_LOOPBACK = """
import asyncio, sys, httpx2
from flux.surfaces.docs import server

server.is_loopback = lambda host: False  # So that the test itself listens on loopback only.

async def main():
    async with server.serving("127.0.0.1:0") as url, httpx2.AsyncClient(trust_env=False) as http:
        for path in ("", "workbench.html", "api/enter", "api/files"):
            print((await http.get(url + path)).status_code)
        print((await http.get(url + "executor.json")).json()["state"])

asyncio.run(main())
print(*(name for name in sys.modules if name.startswith(("flux.interpreter", "flux.ops"))))
print(*(name for name in sys.modules if name.startswith("flux.surfaces.docs.workbench.")))
"""


def test_off_loopback_there_are_pages_and_no_executor():
    done = subprocess.run([sys.executable, "-c", OFF_LOOPBACK], capture_output=True, text=True)
    expected = ["200", "200", "404", "404", "none", "flux.surfaces.docs.workbench.pages"]
    assert done.stdout.split() == expected, done.stderr
