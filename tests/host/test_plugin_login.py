"""OAuth logins to a real MCP server, with the `mcp` package's own authorization server."""

import asyncio
import json
import webbrowser
from urllib.request import ProxyHandler, build_opener

import httpx2
import pytest

from flux.surfaces.cli import auth
from tests.host.test_plugins import calls, cli  # noqa: F401
from tests.support.oauth_mcp import protected
from tests.support.tracker import serving, tracker

MASKED = "you are [redacted:PLUGIN_ACCESS_TOKEN]"


@pytest.fixture
def flux(cli):  # noqa: F811
    return lambda *args: cli("plugin", *args)


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """The pages that a browser was sent to. It follows their redirects."""
    pages = []

    def visit(url):
        pages.append(url)
        build_opener(ProxyHandler({})).open(url).close()

    monkeypatch.setattr(webbrowser, "open", visit)
    return pages


@pytest.fixture
def wiki(project):
    with protected() as issuer:
        configure(project, issuer.url)
        yield issuer


def configure(project, url, more=""):
    project.configure(f'[permissions]\nallow = ["wiki.*"]\n[plugins.wiki]\nurl = "{url}"\n{more}')


def said(project, tool="whoami"):
    [outcome] = calls(project, f"wiki.{tool}()")
    return outcome.result if outcome.status == "done" else str(outcome.error)


def test_add_login_and_logout(project, flux, wiki, opened):
    flux("remove", "wiki")
    assert "run `flux plugin login wiki`" in flux("add", "wiki", "--url", wiki.url)
    assert not opened
    output = flux("login", "wiki")
    assert "Logged in to wiki.\nwiki: 2 tools" in output
    assert not any(token in output for token in wiki.issued)
    assert said(project) == MASKED
    assert flux("logout", "wiki") == "Logged out of wiki. Its tokens are revoked.\n"
    assert not wiki.access and wiki.url not in (project.home / "credentials.json").read_text()
    assert "run `flux plugin login wiki`" in said(project)
    assert len(opened) == 1


def test_tokens_are_refreshed_and_masked(project, flux, wiki):
    flux("login", "wiki")
    wiki.access.clear()

    async def on_two_hosts():
        async with project.host() as one, project.host() as other:
            flow = "flow f\n  wiki.whoami()\n"
            return await asyncio.gather(one.run_flow(flow), other.run_flow(flow))

    assert [each.result for each in asyncio.run(on_two_hosts())] == [MASKED] * 2
    assert len(wiki.issued) == 4
    # A host that never calls the plugin knows them too.
    project.write("leak", " ".join(wiki.issued[2:]))
    assert calls(project, 'read("leak")')[0].result.count("[redacted:PLUGIN_") == 2
    assert not any(token.encode() in project.stored_bytes() for token in wiki.issued)


def test_a_login_that_has_ended_or_lacks_a_scope_names_the_command(project, flux, wiki, opened):
    flux("login", "wiki")
    assert "run `flux plugin login wiki --scope=write`" in said(project, "erase")
    flux("login", "wiki", "--scope=write")
    assert said(project, "erase") == "erased"
    wiki.access.clear()
    wiki.refresh.clear()
    assert "it needs a login; run `flux plugin login wiki`" in said(project)
    assert len(opened) == 2


def test_an_address_is_pasted_and_a_refusal_keeps_the_login(project, flux, wiki, monkeypatch):
    pages = []
    monkeypatch.setattr(auth, "show_consent_page", pages.append)
    monkeypatch.setattr(
        auth, "read_hidden", lambda _: httpx2.get(pages[-1], trust_env=False).headers["location"]
    )
    assert "Logged in" in flux("login", "wiki", "--no-browser")
    wiki.consents = False
    assert "access_denied" in flux("login", "wiki", "--no-browser")
    monkeypatch.setattr(auth, "read_hidden", lambda _: "nonsense")
    assert "the login failed" in flux("login", "wiki", "--no-browser")
    assert said(project) == MASKED
    flux("remove", "wiki")
    assert wiki.url not in (project.home / "credentials.json").read_text()


def test_a_private_issuer_needs_a_grant(project, flux, wiki):
    with protected(wiki.origin) as other:
        configure(project, other.url)
        assert "private addresses need a grant" in flux("login", "wiki")
        assert not any(wiki.paths)
        configure(project, other.url, '[private_net]\nweb = ["127.0.0.1"]')
        assert "login wiki" in flux("refresh", "wiki")
        wiki.url, other.access = other.url, wiki.access
        assert "wiki: 2 tools" in flux("login", "wiki")


def test_a_server_of_mcp_json_logs_in_unless_it_has_a_token(project, flux, wiki):
    with serving(tracker(project.root), "a-token-0123456789") as url:
        own = {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
        servers = {"own": own, "wiki": {"type": "http", "url": "${WIKI}/mcp"}}
        project.write(".mcp.json", json.dumps({"mcpServers": servers}))
        project.env |= {"WIKI": wiki.origin, "TOKEN": "a-token-0123456789"}
        assert project.flux("trust", "--yes").returncode == 0
        assert "8 tools" in flux("refresh", "mcp_own")
    assert "has no login" in flux("login", "mcp_own")
    assert "mcp_wiki: 2 tools" in flux("login", "mcp_wiki")


def test_an_open_server_needs_no_login_and_a_command_has_none(project, flux):
    with serving(tracker(project.root)) as url:
        assert "8 tools" in flux("add", "open", "--url", f"{url}/")  # It redirects to `url`.
    assert not (project.home / "credentials.json").exists()
    project.configure('[plugins.local]\ncommand = ["x"]')
    assert "has no login" in flux("login", "local")
