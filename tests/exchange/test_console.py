"""The console, in Chromium."""

import pytest
from playwright.sync_api import expect

from flux.http import LocalTokens
from tests.support.exchange import exchange
from tests.support.loom import MARKUP, loom
from tests.support.oidc import needs_oidc, real_issuer
from tests.support.vendor import KEY, vendor


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with vendor() as kiln, exchange(folder, [kiln.definition(folder), loom(folder)]) as running:
        yield running


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def submit(page, verb, **fields):
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label).fill(value)
    press(dialog, verb)


def test_an_operator_connects_grants_and_sees_an_agents_call(browser, served):
    def connect(page):
        press(page, "New connection")
        page.get_by_label("Connector").select_option("kiln")
        submit(page, "Create", **{"kiln.key": "a-mistaken-key"})
        press(page, "Test")
        expect(page.get_by_role("status")).to_contain_text("Failed")
        press(page, "Rotate")
        submit(page, "Rotate", value="tiny")
        expect(page.get_by_role("alert")).to_contain_text("too few to redact")
        submit(page, "Rotate", value=KEY)
        expect(page.get_by_role("status")).to_be_hidden()
        press(page, "Test")
        expect(page.get_by_role("status")).to_contain_text("Works")

    def grant(page):
        page.get_by_role("link", name="Grants").click()
        press(page, "New grant")
        page.get_by_label("Connector").select_option("kiln")
        expect(page.get_by_role("status")).to_contain_text("Admits 3 of 4")
        page.get_by_label("Highest risk").select_option("high")
        expect(page.get_by_role("status")).to_contain_text("kiln-firing-start")
        page.get_by_role("group", name="hooks").get_by_label("firing.done").check()
        submit(page, "Save")
        expect(page.get_by_text("hooks: firing.done")).to_be_visible()

    def call(page):
        page.get_by_role("link", name="Accounts").click()
        press(page, "New account")
        submit(page, "Create", Name="bot")
        agent = served.client(page.get_by_text("fxsa_").inner_text())
        press(page, "Done")
        expect(page.get_by_text("fxsa_")).to_have_count(0)
        agent.post("/api/operations/kiln-firing-start/invoke", json={"oven": "a", "peak": 900})
        page.get_by_role("link", name="Executions").click()
        expect(page.get_by_role("row").filter(has_text="kiln-firing-start")).to_contain_text("201")
        page.go_back()
        press(page, "Revoke")
        submit(page, "Revoke")
        expect(page.get_by_text("No service accounts")).to_be_visible()
        assert agent.get("/api/session").status_code == 401

    def steps(page):
        assert "default-src 'none'" in page.goto(served.url).headers["content-security-policy"]
        for step in (connect, grant, call):
            step(page)

    browser.drive(steps, served.url, refusals=[422])


def test_a_vendors_words_stay_text_and_fit_a_narrow_screen(browser, served):
    served.http.post("/api/connections/loom", json={"credentials": {"loom.token": "loom-token"}})

    def steps(page):
        page.goto(served.url)
        card = page.get_by_role("region", name="loom/default")
        expect(card.get_by_role("heading")).to_have_text(f"Loom {MARKUP}")
        mill = card.locator(".row", has_text="Mill")
        press(mill, "Set")
        submit(page, "Save", Mill="weavers")
        expect(mill.get_by_role("button", name="Clear")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340

    browser.drive(steps, served.url, viewport={"width": 340, "height": 700}, color_scheme="dark")


def test_under_dev_the_console_asks_for_the_token_and_sets_no_cookie(browser, tmp_path):
    def steps(page):
        page.goto(running.url)
        page.get_by_label("Token").fill("a-wrong-token")
        press(page, "Sign in")
        expect(page.get_by_text("That was not the token")).to_be_visible()
        page.get_by_label("Token").fill(tokens.file.read_text())
        press(page, "Sign in")
        expect(page.get_by_role("button", name="New connection")).to_be_visible()
        assert page.context.cookies() == []

    tokens = LocalTokens(tmp_path, "dev")
    with exchange(tmp_path, no_auth=False, tokens=tokens) as running:
        browser.drive(steps, running.url, refusals=[401, 401])


def test_a_page_that_logs_an_error_fails_its_test(browser, served):
    with pytest.raises(AssertionError, match="404"):
        browser.drive(lambda page: page.goto(f"{served.url}/console/__init__.py"), served.url)


@needs_oidc
def test_signing_in_and_out_through_a_real_issuer(browser, tmp_path):
    styles = "https://cdn.jsdelivr.net"  # The issuer's page asks for some, and is given none.

    def steps(page):
        page.route(f"{styles}/**", lambda route: route.fulfill(content_type="text/css"))
        page.goto(running.url)
        for subject, heading in [
            ("visitor", "You are not an operator"),
            ("operator", "Connections"),
        ]:
            page.get_by_role("link", name="Sign in").click()
            page.locator("input[name=sub]").fill(subject)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name=heading)).to_be_visible()
            expect(page.get_by_text(f"{subject} · acme")).to_be_visible()
            press(page, "Sign out")
            expect(page.get_by_role("link", name="Sign in")).to_be_visible()

    with real_issuer() as issuer, exchange(tmp_path, issuer=issuer) as running:
        browser.drive(steps, running.url, issuer, styles, refusals=[401, 404])
