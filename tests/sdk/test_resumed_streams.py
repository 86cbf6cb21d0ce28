"""A run that parks and is resumed, as its stream and its tracer see it."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased

from flux import Agent, FileTracer, Flux, RequestEvent, Runner, ToolResultEvent, UserError, tool
from flux.envelope.approval import Review
from flux.sdk.hosting import register_agent
from flux.testing import ScriptedModel, call
from flux.tracing import _NoopSpan
from flux.tracing.otel import OpenTelemetryTracer


@tool(needs_approval=True)
def pay(amount: int):
    return f"paid {amount} with hunter2-hunter2"


def clerk(*replies):
    return Agent("clerk", tools=[pay], model=ScriptedModel(list(replies)))


def park(folder, **options):
    agent = clerk([call("pay", amount=5)])
    return Runner.run_sync(agent, "Pay", host=Flux(store=folder), **options).session


def approve(folder, session, **options):
    host = Flux(store=folder)
    result = asyncio.run(Runner.resume(clerk("Paid"), session, host=host, approve=True, **options))
    assert result.final_output == "Paid"


def read(starting):
    async def main():
        stream = await starting
        return [event async for event in stream], stream.result

    return asyncio.run(main())


@pytest.mark.parametrize("approved", [True, False])
def test_a_stream_tells_of_the_request_and_its_resumption_of_the_result(tmp_path, approved):
    agent, host = clerk([call("pay", amount=5)], "Done"), Flux(store=tmp_path)
    (*_, complete, request), parked = read(Runner.run_streamed(agent, "Pay", host=host))
    id = complete.tool_calls[0].id
    assert request == RequestEvent("approval", parked.session, parked.pending[0], [id])
    options = {"host": Flux(store=tmp_path), "secrets": {"key": "hunter2-hunter2"}}
    assert read(Runner.resume_streamed(agent, parked.session, **options))[0] == [request]
    (result, *rest), done = read(
        Runner.resume_streamed(agent, parked.session, approve=approved, **options)
    )
    assert result == ToolResultEvent(id, "pay", result.output, not approved)
    assert ("paid 5" in result.output, "hunter2" in result.output) == (approved, False)
    assert (rest[-1].content, done.final_output) == ("Done", "Done")
    with pytest.raises(UserError, match="nothing to resume"):
        read(Runner.resume_streamed(agent, parked.session, approve=True, **options))


def test_a_childs_request_is_streamed_and_its_words_and_results_are_not(tmp_path):
    child = clerk(call("pay", amount=5), "Aside").as_tool()
    boss = Agent("boss", tools=[child], model=ScriptedModel([call("clerk", input="Pay"), "Done"]))
    host, tracer = Flux(store=tmp_path), FileTracer(tmp_path / "spans.jsonl")
    (*_, complete, request), parked = read(
        Runner.run_streamed(boss, "Go", host=host, tracer=tracer)
    )
    assert request.tool_call_ids == [complete.tool_calls[0].id]
    events, _ = read(
        Runner.resume_streamed(boss, parked.session, host=host, approve=True, tracer=tracer)
    )
    assert [each.name for each in events if isinstance(each, ToolResultEvent)] == ["clerk"]
    assert "".join(getattr(each, "delta", "") for each in events) == "Done"
    assert len({json.loads(line)["trace_id"] for line in tracer.path.read_text().splitlines()}) == 1


def exported(root=ALWAYS_ON):
    exporter, provider = InMemorySpanExporter(), TracerProvider(ParentBased(root))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return OpenTelemetryTracer(provider), provider.get_tracer("app"), exporter.get_finished_spans


def test_a_resumption_is_in_the_runs_trace_and_links_to_the_approvers(tmp_path):
    tracer, _, before = exported()
    session = park(tmp_path, tracer=tracer)
    tracer, app, after = exported()
    with app.start_as_current_span("approve"):
        approve(tmp_path, session, tracer=tracer)
    first, (*inner, resumed, request) = before()[-1].context, after()
    assert [span.context.trace_id for span in (*inner, resumed)] == [first.trace_id] * 3
    assert resumed.parent.span_id == first.span_id
    links = [link.context.span_id for link in resumed.links]
    assert links == [first.span_id, request.context.span_id]


def test_a_trace_that_was_not_sampled_stays_so(tmp_path):
    session = park(tmp_path, tracer=exported(ALWAYS_OFF)[0])
    tracer, _, spans = exported()
    approve(tmp_path, session, tracer=tracer)
    assert spans() == ()


def test_a_served_run_is_one_trace_whichever_host_resumes_it(project):
    tracer = FileTracer(project.folder / "spans.jsonl")
    host, worker = project.host(), project.host()
    name = register_agent(host, clerk([call("pay", amount=5)]), tracer=tracer)
    register_agent(worker, clerk("Paid"), tracer=tracer)
    run = host.start_turn("Pay", options=replace(host.options, agent=name))
    (info,) = project.store.runs(asyncio.run(run.execute()).session)
    assert asyncio.run(worker.resume(info, Review(True, "boss")).execute()).result == "Paid"
    spans = [json.loads(line) for line in tracer.path.read_text().splitlines()]
    assert (len(spans), len({span["trace_id"] for span in spans})) == (5, 1)


def test_any_tracer_is_told_which_span_is_resumed(tmp_path):
    started = []

    def start_span(name, attributes):
        started.append((_NoopSpan(name), attributes))
        return started[-1][0]

    tracer = SimpleNamespace(start_span=start_span, flush=lambda: None)
    approve(tmp_path, park(tmp_path, tracer=tracer), tracer=tracer)
    (first, _), (_, attributes) = (each for each in started if "clerk" in each[0].name)
    assert attributes["flux.resumes.span_id"] == first.span_id
