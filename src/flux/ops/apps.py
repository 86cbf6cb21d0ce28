"""The operations of an app's runs: emit, send, ask, spawn and search.

An agent or a `permissions` block only narrows a site, and is read from the program that is running.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from msgspec.structs import replace

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue, RunError
from flux.interpreter.flows import Interpreter, check_inputs
from flux.journal.journal import Parked
from flux.journal.records import Answered, Asked, Opened, Question, Record, Started
from flux.lang import tree
from flux.lang.entries import flows_of, sections_of, settings_of
from flux.ops.search import search_operation, within_reach
from flux.values import Json, Object, suggestion, to_text

GROUP = "app"

_QUESTION = "question"
_CHANNEL = typed("string", "The name of one of the app's channels.")


class AppBus(Protocol):
    """The app that a run belongs to."""

    @property
    def datasources(self) -> Mapping[str, str]: ...

    @property
    def warn(self) -> Callable[[str], None]:
        """Tells whoever runs the app."""

    async def emit(self, call: Call, event: str, payload: Json) -> None:
        """Record a run for each trigger of the event, once for this step."""

    async def send(self, call: Call, channel: str, message: str) -> None: ...


class AppOperations:
    """The app operations of one run. With no `bus` it is outside its app, and each is refused."""

    def __init__(self, bus: AppBus | None, program: tree.Program) -> None:
        self._bus, self._program = bus, program
        self._send = Operation(
            name="send",
            description="Send a message on one of the app's channels.",
            schema=parameters(channel=_CHANNEL, message=typed(None, "What to say.")),
            group=GROUP,
            effects=frozenset({"send_external"}),
            risk="medium",
            idempotency="non_idempotent",
            default="allow",
            perform=self._perform_send,
        )
        self._delivery = replace(self._send, internal=True)
        """A `send` that is part of something else, so that no scope has to list it."""

    def of(self, site: CallSite | None) -> dict[str, Operation]:
        """By name. `search` offers the datasources that are left at the site."""
        bus = self._bus
        sources = within_reach(bus.datasources, site) if bus and site else {}
        search = search_operation(sources, bus.warn if bus else None)
        if not sources:
            schema = {**search.schema, "properties": search.schema["properties"] | {"source": {}}}
            search = replace(search, group=None, schema=schema, perform=self._refuse_search)
        operations = (
            self._send,
            search,
            Operation(
                name="emit",
                description="Raise an event, whose triggers run on their own.",
                schema=parameters(
                    event=typed("string", "Its name.", minLength=1),
                    payload=optional(None, "Its fields."),
                ),
                group=GROUP,
                effects=frozenset({"write_db"}),
                default="allow",
                perform=self._emit,
            ),
            replace(
                self._send,
                name="ask",
                description="Send a question on one of the app's channels, and give the reply.",
                container=True,
                perform=self._ask,
            ),
            Operation(
                name="spawn",
                description="Run one of the app's journeys or flows, and give its result.",
                schema=parameters(
                    run=typed("string", "Its name."), input=optional(None, "Its fields or inputs.")
                ),
                group=GROUP,
                effects=frozenset(),
                model_calls=None,
                container=True,
                perform=self._spawn,
            ),
        )
        return {operation.name: operation for operation in operations}

    async def answer_back(self, run: RunServices, site: CallSite, text: Json) -> None:
        """Send a turn's answer to where its event came from."""
        if text is not None and (channel := _turns_channel(run.journal.opened)):
            message = {"channel": channel, "message": text}
            await run.dispatcher.dispatch(site.at(":answer"), self._delivery, message)

    async def pass_on_questions(self, run: RunServices, site: CallSite) -> None:
        """Send there what the turn waits to be told. One that was sent before is served."""
        journal = run.journal
        for asked in [record for record in journal.records if isinstance(record, Asked)]:
            if isinstance(asked.request, Question) and not _is_sent_by_ask(asked):
                here = site.at(f":asked/{asked.step}")
                is_due = journal.is_waiting(asked.step) or journal.find(Started, here.step)
                if is_due and (channel := _turns_channel(journal.opened)):
                    message = {"channel": channel, "message": _question_text(asked.request.source)}
                    await run.dispatcher.dispatch(here, self._delivery, message)

    def _app(self, call: Call) -> AppBus:
        if self._bus is None:
            raise _outside(call)
        return self._bus

    async def _emit(self, call: Call) -> None:
        await self._app(call).emit(call, call.arguments["event"], call.arguments.get("payload"))

    async def _perform_send(self, call: Call) -> None:
        arguments = call.arguments
        await self._app(call).send(call, arguments["channel"], to_text(arguments["message"]))

    async def _ask(self, call: Call) -> Json:
        journal, site = call.run.journal, call.site.at(_QUESTION)
        if journal.opened.cause is None:
            raise _outside(call)
        await call.run.dispatcher.dispatch(call.site.at("send"), self._delivery, call.arguments)
        asked = journal.find(Asked, site.step)
        if answer := journal.find(Answered, site.step):
            return answer.value
        stop_if_cancelled(journal, site)
        if asked is None:
            question = {"channel": call.arguments["channel"], "question": call.arguments["message"]}
            journal.append(Asked(site.step, Question(question | {"options": []})))
        raise Parked

    async def _spawn(self, call: Call) -> Json:
        """It runs inside the caller's run, so it can do no more than the caller can."""
        run, name, program = call.run, call.arguments["run"], self._program
        if run.journal.opened.cause is None:
            raise _outside(call)
        flows = flows_of(program, ("flow",)) | flows_of(program, ("journey",))
        if name not in flows:
            raise InvalidValue(f"the app has no journey or flow '{name}'{suggestion(name, flows)}")
        flow, inputs, site = flows[name], fields_of(call.arguments.get("input")), call.site
        check_inputs(flow, inputs, open=flow.kind == "journey")
        if own := settings_of(flow).get("agent"):
            site = as_agent(site, program, own, run.journal.opened)
            model = run.journal.opened.personas[own].model
            site = site.with_profile(model=model or site.profile.model)
        operations = {**run.catalogue, **self.of(site)}
        return await Interpreter(run, program, operations).run(flow, dict(inputs), site)

    async def _refuse_search(self, call: Call) -> Json:
        self._app(call)
        raise InvalidValue("search has no datasource here")


def limit_to_app_tools(site: CallSite, program: tree.Program) -> CallSite:
    return _within(site, sections_of(program, "permissions").get("", {}))


def as_agent(site: CallSite, program: tree.Program, name: str, opened: Opened) -> CallSite:
    settings, persona = sections_of(program, "agent").get(name, {}), opened.personas[name]
    tools = settings.get("tools")
    if tools is not None and settings.get("datasources"):
        tools = [*tools, "search"]
    return _within(site, settings).with_profile(
        tools=_common(site.profile.tools, tools),
        datasources=_common(site.profile.datasources, settings.get("datasources")),
        effort=persona.effort or site.profile.effort,
        instructions=persona.instructions,
    )


def fields_of(payload: Json) -> Object:
    """An event's fields, whatever it carries."""
    if payload is None or isinstance(payload, dict):
        return payload or {}
    return {"text" if isinstance(payload, str) else "value": payload}


def asked_on(opened: Record, asked: Asked) -> str | None:
    """The channel whose next message answers the question, if one does."""
    assert isinstance(opened, Opened)
    assert isinstance(asked.request, Question)
    return asked.request.source["channel"] if _is_sent_by_ask(asked) else _turns_channel(opened)


def _is_sent_by_ask(asked: Asked) -> bool:
    return asked.step.endswith(f"/{_QUESTION}")


def _turns_channel(opened: Opened) -> str | None:
    cause = opened.cause
    has_way_back = cause is not None and (cause.conversation or cause.reply_to is not None)
    return cause.channel if cause and has_way_back and opened.mode == "turn" else None


def _common(held: frozenset[str] | None, listed: Iterable[str] | None) -> frozenset[str] | None:
    """None stands for all."""
    if listed is None:
        return held
    return frozenset(listed) if held is None else held.intersection(listed)


def _within(site: CallSite, settings: Object) -> CallSite:
    denied = site.scope.denied.union(settings.get("deny", ()))
    site = replace(site, scope=replace(site.scope, denied=denied))
    return site.narrowed(settings["allow"]) if "allow" in settings else site


def _question_text(source: Json) -> str:
    match source:
        case {"question": question, "options": list(options)}:
            return "\n".join([to_text(question), *(f"- {to_text(each)}" for each in options)])
    return to_text(source)


def _outside(call: Call) -> RunError:
    return RunError(f"{call.operation.name} works only in an app; run the file with `flux app run`")
