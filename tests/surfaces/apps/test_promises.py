"""What an app promises across repeats, crashes and restarts, with events delivered in process."""

import asyncio
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from itertools import count
from textwrap import dedent

import pytest

from flux.exceptions import FluxError, JournalError, UserError
from flux.host.driver import Driver
from flux.journal.store import Owned
from flux.models.base import ModelResponse
from flux.services.apps import App, deliveries, fire, options_for
from flux.services.apps.app import origin_of
from flux.services.apps.config import AppConfig
from flux.services.apps.pool import MOST_AT_ONCE
from flux.services.apps.worker_app import spec_of
from tests.support import forking

# Declared as a schedule that is far off, so that the app takes no input of its own.
CHAT = 'channel chat\n  kind "cron"\n  schedule "0 0 29 2 *"\n\n'
AGENT = 'agent a\n  instructions "Be brief."\n\ntrigger t\n  on "chat"\n  agent a\n'


def on(event, name, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f'trigger {name}\n  on "{event}"\n  run {name}\n\njourney {name}\n  flow\n{body}\n'


class Outbox(list):
    @asynccontextmanager
    async def listen(self, app):
        yield

    async def send(self, app, message, reply_to):
        self.append((reply_to, message))


class Echo:
    """Answers with all that the user has said, once it is let go."""

    def __init__(self):
        self.free, self.prompts = asyncio.Event(), []

    async def complete(self, request):
        self.prompts.append(request.system_prompt)
        await self.free.wait()
        return ModelResponse("+".join(m.content for m in request.messages if m.role == "user"))


class Workers(Driver):
    """Hands runs over as Temporal's driver does, and fails to while it `is_down`."""

    is_local, is_down = False, False

    async def resume(self, info):
        if self.is_down:
            raise FluxError("Temporal failed")
        with suppress(Owned):
            await super().resume(info)

    def is_under_way(self, session, run):
        return self.host.store.runs(session)[run - 1].status == "running"


def app_of(project, source, outbox=None, driver=Driver, **options):
    host, file = project.host(**options), str(project.root / "app.flux")
    blueprint = AppConfig(host, host.load(CHAT + dedent(source), file))
    blueprint.channels["chat"] = Outbox() if outbox is None else outbox
    return App(host, driver(host, origin_of(file)), blueprint)


def say(app, text, thread="t"):
    fields = {"text": text}
    return app.deliver("chat", "said", fields, id=text, reply_to=thread, conversation=thread)


def test_a_repeat_neither_runs_again_nor_answers_its_own_question(project):
    outbox = Outbox()
    asking = 'message = ask(channel: "chat", message: "Who?")'
    source = on("chat.said", "main", asking, 'send(channel: "chat", message)')

    async def main():
        for text, thread in [("hi", "t"), ("hi", "t"), ("yo", "u"), ("Ada", "t"), ("Ada", "t")]:
            app = app_of(project, source, outbox)
            async with app.running():
                await say(app, text, thread)
                await app.settled()

    asyncio.run(main())
    assert outbox == [("t", "Who?"), ("u", "Who?"), ("t", "Ada")]


def test_a_repeat_does_not_run_again_once_its_session_is_deleted(project):
    async def main():
        app = app_of(project, on("chat", "one", "1"))
        async with app.running():
            ((session, _),) = await app.deliver("chat", "said", {}, id="1")
            await app.settled()
            app.host.erase([session], "dpo")
            assert await app.deliver("chat", "said", {}, id="1") == []

    asyncio.run(main())
    assert project.store.runs() == []


def test_messages_that_arrive_during_a_turn_outlive_it_and_keep_their_order(project):
    outbox, model = Outbox(), Echo()

    async def main():
        app = app_of(project, AGENT, outbox, model=model)
        async with app.running():
            ((session, _),) = await say(app, "a")
            for text in "bcb":
                await say(app, text)
        assert outbox == []
        model.free.set()
        app = app_of(project, AGENT, outbox, model=model)
        async with app.running():
            await app.settled()
        return await app.host.replay(session)

    assert asyncio.run(main()).result == "a+b+c"
    assert [message for _, message in outbox] == ["a", "a+b", "a+b+c"]
    assert model.prompts[-1].startswith("Be brief.")


def test_a_crash_at_any_record_loses_no_trigger_and_repeats_none(project):
    source = on("chat", "one", 'emit(event: "next", payload: { n })') + on("chat", "two", "n")
    source += (
        on("next", "three", 'spawn(run: "four", input: { n })') + "flow four(n: Number)\n  n\n"
    )

    async def crashes(n):
        app, records = app_of(project, source), count()

        def die(session, run, event):
            if next(records) >= n:
                raise JournalError("the power is out")

        app.host.observe(die)
        async with app.running():
            with suppress(JournalError):
                await app.deliver("chat", "said", {"n": n}, id=str(n))
            await app.settled()
        app = app_of(project, source)
        async with app.running():
            await app.deliver("chat", "said", {"n": n}, id=str(n))
            await app.settled()
        return next(records) > n

    for n in count():
        has_crashed = asyncio.run(crashes(n))
        runs = [i for i in project.store.runs() if project.records(i.session)[0].inputs["n"] == n]
        assert sorted((i.title, i.status) for i in runs) == [
            (name, "done") for name in ("one", "three", "two")
        ]
        if not has_crashed:
            break
    assert n > 8


def test_only_so_many_runs_go_on_at_once(project):
    model = Echo()

    async def main():
        app = app_of(project, AGENT, model=model)
        async with app.running():
            for n in range(MOST_AT_ONCE + 3):
                await app.deliver("chat", "said", str(n))
            assert app.driver.running == MOST_AT_ONCE
            model.free.set()
            await app.settled()

    asyncio.run(main())
    assert [info.status for info in project.store.runs()] == ["done"] * (MOST_AT_ONCE + 3)


def test_a_spawned_journey_has_its_agents_instructions_and_limits(project):
    model, source = Echo(), on("chat", "main", 'spawn("inner")')
    source += """
agent a
  instruction_files ["voice.md"]
  deny [glob]
journey inner
  agent a
  flow
    ai_segment(goal: "Greet", tools: [], max_rounds: 1)
    glob("*")
"""
    project.write("voice.md", "Rhyme.")
    model.free.set()

    async def main():
        app = app_of(project, source, model=model)
        async with app.running():
            return await app.pool.outcome((await app.deliver("chat", "said", {}))[0])

    assert "glob is not among the tools allowed" in asyncio.run(main()).error
    assert model.prompts[0].startswith("Rhyme.")


def test_a_spawned_journey_gets_no_datasource_or_tool_that_its_caller_lacks(project):
    source = """
trigger t
  on "chat"
  run outer
agent clerk
  datasources [open]
  tools [glob]
agent boss
  datasources [open, closed]
  tools [glob, read]
journey outer
  agent clerk
  flow
    spawn("inner")
journey inner
  agent boss
  flow
    ai_segment(goal: "Look", tools: ["glob", "read"], max_rounds: 1)
    search("zebra")
"""
    for name in ("open", "closed"):
        project.write(f"{name}.md", "zebra")
        source += f'datasource {name}\n  kind "markdown"\n  path "{name}.md"\n'
    shown = set()

    class Looking:
        async def complete(self, request):
            shown.update(tool.name for tool in request.tools)
            return ModelResponse("Seen")

    async def main():
        app = app_of(project, source, model=Looking())
        async with app.running():
            return await app.pool.outcome((await app.deliver("chat", "said", {}))[0])

    assert [hit["source"] for hit in asyncio.run(main()).result] == ["open"]
    assert shown & {"glob", "read"} == {"glob"}


def test_a_failed_wake_holds_no_run_and_a_repeat_is_acknowledged_only_once_woken(project):
    app = app_of(project, on("chat", "one", "1") + on("chat", "two", "2"), driver=Workers)

    async def main():
        app.started.set()
        app.driver.is_down = True
        for _ in range(2):
            with pytest.raises(FluxError, match="Temporal failed"):
                await app.deliver("chat", "said", {}, id="1")
        assert [app.host.store.is_owned(i.session, 1) for i in project.store.runs()] == [False] * 2
        app.driver.is_down = False
        await app.deliver("chat", "said", {}, id="1")
        await app.pool.settled()

    asyncio.run(main())
    assert project.store.unfinished() == []


def test_held_messages_go_on_after_a_failure_that_passes(project, monkeypatch):
    monkeypatch.setattr("flux.services.apps.app._POLL_SECONDS", 0.01)
    outbox, model = Outbox(), Echo()

    async def main():
        app, warned = app_of(project, AGENT, outbox, Workers, model=model), asyncio.Event()
        app.warn = lambda problem: warned.set()
        async with asyncio.timeout(30), app.running():
            for text in "abc":
                await say(app, text)
            app.driver.is_down = True
            model.free.set()
            await warned.wait()
            app.driver.is_down = False
            while len(outbox) < 3:
                await asyncio.sleep(0.01)

    asyncio.run(main())
    assert [message for _, message in outbox] == ["a", "a+b", "a+b+c"]


def test_a_new_start_takes_the_place_of_one_that_still_asks(project):
    outbox = Outbox()
    asking = 'message = ask(channel: "chat", message: "Who?")'

    async def main():
        for start in "123":
            telling = f'send(channel: "chat", message: "{start} {{message}}")'
            app = app_of(project, on("startup", "main", asking, telling), outbox)
            async with app.running():
                await app.settled()
                if start == "3":
                    await say(app, "Ada")
                    await app.settled()

    asyncio.run(main())
    assert [message for _, message in outbox] == ["Who?", "Who?", "Who?", "3 Ada"]
    assert project.store.unfinished() == []


def test_a_message_that_displaces_a_parked_turn_comes_after_its_clean_up(project):
    outbox = Outbox()
    loop = """
        agent_loop careful
          scope
            when input == "one"
              confirm "go on?"
                glob("*")
          finally
            send(channel: "chat", message: "cleaned {input}")
          return input
    """
    source = dedent(loop) + AGENT.replace("\n\n", "\n  loop careful\n\n")

    async def main():
        app = app_of(project, source, outbox, model=Echo())
        async with app.running(), asyncio.timeout(60):
            for text in ("one", "two"):
                await say(app, text)
                await app.settled()

    asyncio.run(main())
    assert [message for _, message in outbox][-3:] == ["cleaned one", "cleaned two", "two"]
    assert project.store.unfinished() == []


def test_a_tick_is_skipped_while_the_last_one_runs(project, capsys):
    model = Echo()

    async def main():
        app = app_of(project, AGENT, model=model)
        async with app.running():
            runs = [await app.deliver("chat", "tick", {}, id=id) for id in "12"]
            model.free.set()
            await app.settled()
            return [*runs, await app.deliver("chat", "tick", {}, id="3")]

    assert [len(runs) for runs in asyncio.run(main())] == [1, 0, 1]
    assert "channel chat skips 2" in capsys.readouterr().err


def test_one_event_leads_to_only_so_many_runs(project, monkeypatch):
    monkeypatch.setattr(deliveries, "MOST_RUNS", 20)

    async def main():
        app = app_of(project, on("chat", "main", "repeat 4", '  emit("chat")'))
        async with app.running():
            await app.deliver("chat", "said", {})
            await app.settled()

    asyncio.run(main())
    runs = project.store.runs()
    assert len(runs) == 20
    failed = next(info for info in runs if info.status == "failed")
    assert "20 runs at most" in project.records(failed.session)[-1].error


def test_search_says_once_which_pages_it_cannot_read(project, capsys):
    project.write("kb/a.md", "café".encode("cp1252"))
    project.write("kb/b.md", b"\x89PNG\0")
    source = 'datasource kb\n  kind "markdown"\n  path "kb"\n\n'

    async def main():
        app = app_of(project, source + on("startup", "main", 'search("a")', 'search("b")'))
        async with app.running():
            await app.settled()

    asyncio.run(main())
    said = capsys.readouterr().err
    assert (said.count("kb/a.md"), said.count("kb/b.md")) == (1, 1)


def test_one_moment_fires_once_and_a_worker_needs_only_the_record(project):
    spec = spec_of(app_of(project, on("chat", "main", '"{name} {at}"')), "chat")

    async def main():
        driver = Driver(host := project.host(), "worker")
        for at in ("2028-02-29T00:00:00Z", "2028-02-29T01:00:00+01:00"):
            await fire(host, driver, spec, at)
        (info,) = project.store.runs()
        assert options_for(host, driver, project.store.opened(info.session, 1)).app
        return await driver.outcome(info.session, 1)

    assert asyncio.run(main()).result == "chat 2028-02-29T00:00:00Z"


def test_outside_its_app_a_file_keeps_its_ceiling_and_cannot_emit(project):
    source = 'permissions\n  deny [write]\n\nflow a\n  write(path: "x", content: "y")\n'
    source += 'flow b\n  emit("e")\n'
    assert project.run(source, entry="a", assume_yes=True).status == "denied"
    assert "emit works only in an app" in project.run(source, entry="b").error
    with pytest.raises(UserError, match="only an app can call it"):
        project.run('flow main\n  emit("e")\n')


def test_explain_shows_what_a_journey_sends(project):
    project.write("app.flux", CHAT + on("chat", "main", 'send(channel: "chat", message: spawn(x))'))
    (report,) = project.json("flow", "explain", "app.flux")
    assert (report["effects"], report["dispatches"]["most"]) == (["send_external"], "unknown")


def test_a_schedule_fires_until_sigterm(project):
    source = 'channel cli\n\nchannel beat\n  kind "cron"\n  schedule "* * * * * *"\n\n'
    project.write("app.flux", source + on("beat", "main", 'send(channel: "cli", message: name)'))
    command = ["app", "run", "app.flux"]
    with forking.start(command, project.root, project.env, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert (line, process.returncode, project.store.unfinished()) == ("beat\n", 0, [])
    starts = [project.store.opened(info.session, info.run) for info in project.store.runs()]
    ticks = [each.inputs.keys() for each in starts if each.cause.event == "tick"]
    assert ticks[0] == {"at", "name"}
