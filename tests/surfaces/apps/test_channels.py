"""Each channel that listens, driven by a real client."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest

from tests.support.serving import started, until
from tests.support.slack import APP_TOKEN, BOT, BOT_TOKEN, FakeSlack, message, soon

TOKEN = {"authorization": "Bearer the-hook-token"}
HOOKS = """\
channel now
  kind "webhook"
  addr "127.0.0.1:0"
  path "/now"
  token secret "HOOK_TOKEN"

channel later
  kind "http"
  addr "127.0.0.1:0"
  path "/later"
  async true

trigger first
  on "now"
  run note

trigger second
  on "later"
  run wait

journey note
  flow
    append(path: "log", content: word)
    upper(word)

journey wait
  flow
    append(path: "log", content: "<")
    loop for 1m, every: 20ms, until: may_go
      may_go = path_exists("go")
    append(path: "log", content: ">")
"""
SLACK = """\
channel slack
  bot_token secret "BOT"
  app_token secret "APP"
  allow_users ["U1"]

agent helper
  loop "direct"

trigger said
  on "slack"
  agent helper
"""


def app(project, source, *flags, **options):
    file = project.write("app.flux", source)
    return started(project, "app", "run", file, "--no-auth", *flags, **options)


def test_a_webhook_runs_a_delivery_once_and_a_restart_finishes_what_it_took(project):
    project.env["HOOK_TOKEN"] = "the-hook-token"
    with app(project, HOOKS, "--allow", "append", "--drain-secs", "0") as first:
        http, once = first.http, TOKEN | {"idempotency-key": "1"}
        replies = [http.post("/now", json={"word": "a"}, headers=once).json() for _ in range(2)]
        assert replies[0] == replies[1]
        assert [(run["status"], run["result"]) for run in replies[0]["runs"]] == [("done", "A")]
        refused = [http.post("/now"), http.post("/now", content="{", headers=TOKEN), http.post("/")]
        assert [each.status_code for each in refused] == [401, 400, 404]
        assert http.post("/later", json={}).status_code == 202
        until(lambda: project.read("log") == "a<")
        first.terminate()
        assert first.wait() == 0
    project.write("go", "")
    with app(project, HOOKS, "--allow", "append") as second:
        assert second.http.post("/now", json={"word": "a"}, headers=once).json() == replies[0]
        until(lambda: not project.store.unfinished())
    assert project.read("log") == "a<>"


def test_a_run_that_sigterm_cuts_has_not_failed(project):
    source = HOOKS.replace("  async true\n", "")
    project.env["HOOK_TOKEN"] = "the-hook-token"
    with app(project, source, "--allow", "append", "--drain-secs", "0") as running:
        with ThreadPoolExecutor() as threads:
            posted = threads.submit(running.http.post, "/later", json={})
            until(lambda: "log" in project.files())
            running.terminate()
        reply, said = posted.result(), running.stderr.read()
    assert (reply.status_code, "goes on after a restart" in reply.text) == (503, True)
    assert "1 run will go on after a restart" in said
    assert "failed" not in said


def test_a_schedule_gives_its_moment_and_its_name(project):
    source = 'channel cron\n  schedule "* * * * * *"\n\ntrigger t\n  on "cron"\n  run j\n\n'
    source += 'channel cli\n\njourney j\n  flow\n    send(channel: "cli", message: "{name} {at}")\n'
    with app(project, source, ready="") as running:
        assert re.fullmatch(r"cron 20\d\d-[\d-]+T[\d:]+Z\n", running.stdout.readline())


def test_an_a2a_channel_serves_its_agent(project):
    source = 'agent helper\n  description "Helps."\n\nchannel a2a\n  addr "127.0.0.1:0"\n'

    async def ask(url):
        client = await create_client(url, ClientConfig(streaming=False))
        said = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="Hi")])
        (answer,) = [each async for each in client.send_message(SendMessageRequest(message=said))]
        await client.close()
        return answer.task.artifacts[0].parts[0].text

    with app(project, source, "-m", project.script("Hello")) as running:
        assert running.http.get("/.well-known/agent-card.json").json()["description"] == "Helps."
        assert asyncio.run(ask(running.url)) == "Hello"


def test_slack_threads_are_conversations_and_a_repeat_runs_once(project):
    async def talk():
        async with FakeSlack() as slack:
            project.env |= {"BOT": BOT_TOKEN, "APP": APP_TOKEN, "SLACK_API_URL": slack.url}
            model = project.script("Hello <!here>", "Again")
            with ExitStack() as stack:
                starting = app(project, SLACK, "-m", model, ready="connected")
                await asyncio.to_thread(stack.enter_context, starting)
                await slack.connected()
                mention = message(f"<@{BOT}> hi &amp; bye", "1.0")
                await slack.deliver(message("a stranger", "0.1", user="U2"))
                await slack.deliver(message("a bot", "0.2", bot_id="B1"))
                await slack.deliver(mention | {"type": "app_mention"})
                await slack.deliver(mention, retry=1)
                await slack.deliver(message("more", "2.0", thread_ts="1.0"))
                return [await soon(slack.posts) for _ in range(2)]

    posts = [(post["thread_ts"], post["text"]) for post in asyncio.run(talk())]
    assert posts == [("1.0", "Hello &lt;!here&gt;"), ("1.0", "Again")]
    turns = [info for info in project.store.runs() if info.mode == "turn"]
    assert [(info.run, info.title) for info in turns] == [(1, "hi & bye"), (2, "more")]
    assert BOT_TOKEN.encode() not in project.stored_bytes()


def test_slack_asks_in_the_thread_and_only_a_new_allowed_message_there_answers(project):
    source = 'channel slack\n  bot_token secret "BOT"\n  app_token secret "APP"\n'
    source += '  allow_channels ["C1"]\n\ntrigger said\n  on "slack"\n  run order\n\n'
    source += 'journey order\n  flow\n    size = ask(channel: "slack", message: "Which {text}?")\n'
    source += '    send(channel: "slack", message: "{size} {text} for {user} in {channel}")\n'

    async def talk():
        async with FakeSlack() as slack:
            project.env |= {"BOT": BOT_TOKEN, "APP": APP_TOKEN, "SLACK_API_URL": slack.url}
            with ExitStack() as stack:
                starting = app(project, source, ready="connected")
                await asyncio.to_thread(stack.enter_context, starting)
                await slack.connected()
                await slack.deliver(message("tea", "0.1", channel="C2"))
                await slack.deliver(message("cocoa", "0.2", user="U9", user_team="T2"))
                await slack.deliver(message("a reminder", "0.3", user="USLACKBOT"))
                await slack.deliver(message("coffee", "1.0", user_team="T1"))
                question = await soon(slack.posts)
                for edit in ({"subtype": "message_changed"}, {"type": "app_mention", "edited": {}}):
                    await slack.deliver(message("small", "1.5", thread_ts="1.0", **edit))
                await slack.deliver(message("large", "2.0", thread_ts="1.0"))
                return [question, await soon(slack.posts)]

    posts = [(post["thread_ts"], post["text"]) for post in asyncio.run(talk())]
    assert posts == [("1.0", "Which coffee?"), ("1.0", "large coffee for U1 in C1")]


def test_a_message_too_long_for_slack_arrives_whole_in_several_posts(project):
    source = 'channel slack\n  bot_token secret "BOT"\n  app_token secret "APP"\n'
    source += '  allow_users ["*"]\n\n'
    source += 'trigger said\n  on "slack"\n  run report\n\njourney report\n  flow\n'
    source += '    send(channel: "slack", message: repeat("a & b\\n", 5000) + "end")\n'

    async def talk():
        async with FakeSlack() as slack:
            project.env |= {"BOT": BOT_TOKEN, "APP": APP_TOKEN, "SLACK_API_URL": slack.url}
            with ExitStack() as stack:
                starting = app(project, source, ready="connected")
                await asyncio.to_thread(stack.enter_context, starting)
                await slack.connected()
                await slack.deliver(message("go", "1.0"))
                texts = [(await soon(slack.posts))["text"]]
                while not texts[-1].endswith("end"):
                    texts.append((await soon(slack.posts))["text"])
                return texts

    texts = asyncio.run(talk())
    assert "".join(texts) == "a &amp; b\n" * 5000 + "end"
    assert all(len(text) <= 40_000 and text.startswith("a ") for text in texts)


def test_a_slack_channel_does_not_start_until_it_says_who_may_use_it(project):
    project.env |= {"BOT": BOT_TOKEN, "APP": APP_TOKEN}
    file = project.write("app.flux", SLACK.replace('  allow_users ["U1"]\n', ""))

    async def start():
        async with FakeSlack() as slack:
            project.env["SLACK_API_URL"] = slack.url
            done = await asyncio.to_thread(project.flux, "app", "run", file, "-m", "mock")
            return done.stderr, slack.sockets.empty()

    said, is_unconnected = asyncio.run(start())
    assert ("channel slack: say who may use it" in said, is_unconnected) == (True, True)
