"""The approvals page, in Chromium."""

from playwright.sync_api import expect

from flux.http import Oidc
from tests.support.guarded import bearer
from tests.support.inbox import ORDER, TOKEN, ask, decide, press, sign_in, support_server
from tests.support.oidc import AUDIENCE, Issuer
from tests.support.project import call, reply
from tests.support.serving import started, until

PHONE = {"viewport": {"width": 375, "height": 740}}
GIF = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"  # One pixel, in base64.
FLOWS = {
    "note": 'flow note\n  write(path: "a.txt", content: "new\\n")\n',
    "pick": 'flow pick\n  await n: Number = "How many?"\n  return n\n',
}


def test_a_double_click_answers_one_request_and_nothing_typed_is_lost(project, browser):
    def steps(page):
        sign_in(page, http.url, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("the token is wrong")
        sign_in(page, http.url)
        first, second = (page.get_by_role("article").nth(index) for index in (0, 1))
        for text in ("<b>first</b>", str(ORDER), "<img src=x onerror=alert(1)> \\u202eevil"):
            expect(first).to_contain_text(text)
        second.get_by_label("Reason").fill("Too late for that")
        first.get_by_role("button", name="Approve").dblclick(delay=50)
        expect(first.get_by_role("status")).to_have_text("Approved.")
        expect(second.get_by_label("Reason")).to_have_value("Too late for that")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.reload()
        expect(first.get_by_label("Reason")).to_have_value("Too late for that")
        press(first, "Refuse")
        expect(page.get_by_text("Nothing waits")).to_be_visible()
        press(page, "Sign out")
        expect(page.get_by_label("Token")).to_be_visible()

    with support_server(project, prefix="/agent") as http:
        ask(http, "<b>first</b>")
        session = f"/sessions/{ask(http)['session_id']}"
        browser.drive(steps, http.origin, refusals=[401], **PHONE)
        until(lambda: http.get(session).json()["status"] == "done")
        assert "Too late for that" in http.get(f"{session}/records").text
        assert until(lambda: http.paid) == [ORDER]


def test_a_manager_signs_in_at_the_issuer_and_follows_a_link(project, browser):
    def steps(page):
        def consent(route):
            back = issuer.consent(route.request.url, sub="manager")
            route.fulfill(status=303, headers={"location": back})

        page.route(f"{issuer.url}/authorize?*", consent)
        page.goto(f"{http.url}/inbox?request={request['id']}")
        press(page, "Sign in")
        card = page.get_by_role("article")
        expect(card).to_contain_text("customer")
        card.get_by_text("Conversation").click()
        expect(card.locator(".said")).to_contain_text("It arrived broken")
        expect(card.get_by_role("img")).to_have_js_property("naturalWidth", 1)
        press(card, "Approve")
        expect(card.get_by_role("status")).to_have_text("Approved.")

    with Issuer() as issuer:
        oidc = Oidc(issuer.url, AUDIENCE, ["manager"], {})
        with support_server(project, authenticator=oidc) as http:
            http.headers.update(bearer(issuer.token_for("customer")))
            ask(http)
            message = {"input": "It arrived broken", "parts": [{"data": GIF}]}
            (request,) = http.post("/webhook", json=message).json()["pending"]
            browser.drive(steps, http.origin, issuer.url, refusals=[401])
            assert until(lambda: http.paid) == [ORDER]


def test_a_diff_is_shown_and_a_question_is_answered_exactly(project, browser):
    def steps(page):
        sign_in(page, server.url)
        write, question = (page.get_by_role("article").nth(index) for index in (0, 1))
        expect(write.locator(".removed").last).to_have_text("-old")
        question.get_by_label("Your answer").fill("several")
        press(question, "Answer")
        expect(question.get_by_role("status")).to_contain_text("Sorry")
        question.get_by_label("Your answer").fill(str(ORDER))
        press(question, "Answer")
        expect(question.get_by_role("status")).to_have_text("Answered.")

    project.write("a.txt", "old\n")
    for name, source in FLOWS.items():
        project.write(f".flux/flows/{name}.flux", source)
    project.env["FLUX_SERVER_TOKEN"] = TOKEN
    with started(project, "serve", "--bind", "127.0.0.1:0") as server:
        server.http.headers.update(bearer(TOKEN))
        _, picking = (server.http.post(f"/flows/{name}").json()["session_id"] for name in FLOWS)
        browser.drive(steps, server.url, refusals=[400, 401])
        assert until(lambda: server.http.get(f"/sessions/{picking}").json()["result"]) == ORDER


def test_a_doubt_is_settled_and_the_call_is_not_repeated(project, browser):
    def steps(page):
        sign_in(page, http.url)
        press(page, "It happened")
        expect(page.get_by_role("status")).to_have_text("Taken as done.")

    replies = reply(call("refund", order=7, note="hang")), "Done."
    with support_server(project, *replies) as http:
        decide(http, request := ask(http))
        until(lambda: http.paid)
    with support_server(project, *replies) as http:
        browser.drive(steps, http.origin, refusals=[401])
        until(lambda: http.get(f"/sessions/{request['session_id']}").json()["status"] == "done")
        assert http.paid == []
