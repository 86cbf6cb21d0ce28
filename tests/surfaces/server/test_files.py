"""Images and PDFs, over HTTP and as A2A's file parts."""

from base64 import b64encode

from flux import File
from flux.testing import ScriptedModel
from tests.support.files import PDF, png
from tests.surfaces.server.test_http_api import on_a_loop, post, served


def encoded(data):
    return b64encode(data).decode()


@on_a_loop
async def test_a_photo_reaches_the_model_and_a_bad_file_starts_no_turn(project):
    model, photo = ScriptedModel(["A mug.", "Red."]), png(800)
    body = {"input": "", "parts": [{"data": encoded(photo), "name": "mug.png"}]}
    key = {"idempotency-key": "1"}
    async with served(project, model=model) as http:
        session = (await post(http, "/webhook", body, headers=key))["session_id"]
        assert (await post(http, "/webhook", body, headers=key))["text"] == "A mug."
        other = {"input": "", "parts": [{"data": encoded(PDF)}]}
        assert (await http.post("/webhook", json=other, headers=key)).status_code == 409
        path = f"/sessions/{session}/messages"
        for part, problem in [
            ({"data": "not base64!"}, "not base64"),
            ({"data": f"{http.base_url}/mug.png"}, "not fetched from a URL"),
            ({"data": f"data:image/png;base64,{encoded(PDF)}"}, "content is application/pdf"),
        ]:
            refused = await http.post(path, json={"input": "See", "parts": [part]})
            assert refused.status_code == 400 and problem in refused.text
        await post(http, path, {"input": "Its colour?"})
        assert encoded(photo)[:100] not in (await http.get(f"/sessions/{session}/records")).text
    assert [it.messages[0].parts for it in model.requests] == [[File(photo, name="mug.png")]] * 2


@on_a_loop
async def test_a2a_takes_a_files_bytes_and_no_url(project):
    model = ScriptedModel(["Paid.", "Paid."])
    async with served(project, model=model) as http:

        async def send(part, version="1.0"):
            method, role = ("SendMessage", "ROLE_USER") if version else ("message/send", "user")
            message = {"messageId": f"m{version}", "role": role, "parts": [part]}
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
            return await post(http, "/a2a", body, headers={"a2a-version": version or "0.3"})

        refused = (await send({"url": f"{http.base_url}/a.pdf"}))["error"]
        assert refused["code"] == -32005 and "URL" in refused["message"]
        await send({"raw": encoded(PDF), "filename": "a.pdf"})
        await send({"kind": "file", "file": {"bytes": encoded(PDF), "name": "a.pdf"}}, "")
        card = (await http.get("/.well-known/agent-card.json")).json()
    assert "application/pdf" in card["defaultInputModes"]
    assert [it.messages[0].parts for it in model.requests] == [[File(PDF, name="a.pdf")]] * 2
