"""The names, import paths, positional orders and defaults that programs rely on.

Each line is a name and, if it is called, how its parameters begin. `x?` defaults to None. One
marked † need not import from `flux`. Any parameter that is not listed must be optional.
"""

import dataclasses
import inspect
import logging
import re
import subprocess
import sys
from importlib import import_module
from unittest.mock import ANY

import pytest

import flux

RUN = "agent, input, *, context?, config?, session?, model?"
INVENTORY = {
    "agent": """
        Agent{name, instructions="", model?, tools=(), handoffs=(), guardrails=(), output_type?, \
            settings=AgentSettings()}
        Agent.get_instructions(self, context?)
        Agent.clone(self)
        AgentSettings{max_turns=10, model_settings=ModelSettings()}""",
    "runner": f"""
        Runner()
        Runner.run({RUN})
        Runner.run_sync(agent, input)
        Runner.run_streamed(agent, input)
        RunResult{{final_output?, last_agent?, usage=Usage(), messages=[], handoffs=[], turns=0}}
        StreamResult(agent, gen)
        StreamResult.receive(self)""",
    "config": """
        FluxConfig{default_model?, default_max_turns=10, \
            default_model_settings=ModelSettings(), event_bus_enabled=True, \
            tracing_enabled=False, log_level="INFO", model_registry?}
        get_config()
        set_config(config)""",
    "context": """
        Usage{requests=0, input_tokens=0, output_tokens=0, total_tokens=0}
        Usage.add(self, other)
        RunContext{user_context?, usage=Usage(), turn_count=0}
        RunContext.get_metadata(self, key, default?)
        RunContext.set_metadata(self, key, value)
        ToolContext{run_context, tool_name, tool_call_id, tool_arguments}""",
    "models.base": """
        Model
        Message{role, content?, tool_call_id?, name?, tool_calls?}
        ToolCall{id, name, arguments}
        ToolDef{name, description, parameters, strict=True}
        ModelRequest{messages, system_prompt?, tools?, output_schema?, settings=ModelSettings(), \
            stream=False, extra={}}
        ModelResponse{content?, tool_calls=[], usage?, finish_reason?, raw?}
        StreamChunk{delta_text?, tool_call?, usage?, done=False, raw?}
        ModelSettings{temperature?, top_p?, max_tokens?, frequency_penalty?, presence_penalty?, \
            stop?, seed?, tool_choice?, parallel_tool_calls?, extra={}}
        ModelSettings.resolve(self, override)""",
    "models.registry": """
        ModelRegistry()
        ModelRegistry.register(self, name, model)
        ModelRegistry.register_provider(self, prefix, model)
        ModelRegistry.resolve(self, name)
        get_default_registry()
        set_default_registry(registry)""",
    "models.ollama": '†OllamaModel(model="llama3.2", base_url="http://localhost:11434")',
    "models.openai_provider": '†OpenAIModel(model="gpt-6-luna", api_key?, base_url?)',
    "models.anthropic": '†AnthropicModel(model="claude-sonnet-5-6", api_key?)',
    "tools.base": """
        Tool
        ToolResult{output, success=True, metadata={}}""",
    "tools.decorator": """
        tool
        FunctionTool(func, name?, description?)""",
    "tools.registry": """
        ToolRegistry()
        ToolRegistry.register(self, tool)
        ToolRegistry.register_many(self, tools)
        ToolRegistry.get(self, name)
        ToolRegistry.has(self, name)
        ToolRegistry.remove(self, name)
        ToolRegistry.clear(self)
        ToolRegistry.list_tools(self)
        ToolRegistry.to_tool_defs(self)""",
    "tools.builtins": "ShellTool()\nFileReadTool()\nFileWriteTool()",
    "handoffs.handoff": """
        Handoff{source, target, description="", condition?, input_filter?}
        Handoff.should_handoff(self, ctx, user_input)
        HandoffData{source_agent_name, target_agent_name, input_text, context={}}""",
    "handoffs.router": """
        †find_handoff_by_tool_name(handoffs, tool_name)
        †handoff_tool_names(handoffs)""",
    "guardrails.base": """
        GuardrailResult{passed, message?, metadata={}}
        InputGuardrail.check(self, user_input, context?)
        OutputGuardrail.check(self, output, context?)""",
    "guardrails.builtins": """
        LengthGuardrail(max_chars=10000)
        LengthGuardrail.check(self, text, context?)
        ProfanityGuardrail(word_list?)
        ProfanityGuardrail.check(self, text, context?)
        PIIGuardrail()
        PIIGuardrail.check(self, text, context?)""",
    "sessions.base": """
        Session.get_messages(self, limit?)
        Session.add_messages(self, messages)""",
    "sessions.in_memory": "InMemorySession(max_messages=1000)",
    "sessions.sqlite": 'SQLiteSession(db_path="flux_sessions.db", session_id?)',
    "memory.base": """
        Memory.search(self, query, limit=5)
        Memory.store(self, content, metadata?)
        MemoryEntry{content, metadata={}, score=0.0}""",
    "memory.conversation": "ConversationMemory(session)",
    "memory.vector": "VectorMemory()",
    "middleware.base": """
        Middleware.process(self, ctx, next)
        †NextFn
        RequestContext{agent_name, messages=[], metadata={}}
        Response{content?, tool_calls=[], metadata={}}""",
    "middleware.logging": f"LoggingMiddleware(level={logging.DEBUG})",
    "middleware.cache": "CacheMiddleware(ttl_seconds=300.0)\nCacheMiddleware.clear(self)",
    "middleware.rate_limit": "RateLimitMiddleware(max_per_second=10.0)",
    "middleware.retry": "RetryMiddleware(max_retries=3, backoff_base=1.0)",
    "streaming.events": """
        StreamEvent
        TextDeltaEvent{delta}
        ToolCallDeltaEvent{tool_call_id, name?, arguments_delta=""}
        ToolCallEvent{tool_call_id, name, arguments}
        MessageCompleteEvent{content?, tool_calls=[]}
        UsageEvent{input_tokens=0, output_tokens=0, total_tokens=0}
        ErrorEvent{message, details={}}
        AgentUpdatedEvent{agent_name}""",
    "events.bus": """
        Event{type, data={}, timestamp=ANY}
        EventBus()
        EventBus.on(self, event_type, handler)
        EventBus.off(self, event_type, handler)
        EventBus.on_all(self, handler)
        EventBus.emit(self, event)
        EventBus.emit_async(self, event)
        EventBus.clear(self)
        get_event_bus()
        set_event_bus(bus)
        †RUN_START\n†RUN_END\n†AGENT_START\n†AGENT_END\n†LLM_START\n†LLM_END
        †TOOL_START\n†TOOL_END\n†HANDOFF\n†GUARDRAIL_CHECK\n†GUARDRAIL_TRIGGERED\n†STREAM_CHUNK""",
    "tracing.base": """
        Tracer.start_span(self, name, attributes?)
        Span.set_attribute(self, key, value)
        Span.set_error(self, error)
        SpanData{name, attributes={}}
        SpanError{message, data?}
        †_NoopTracer()
        †_NoopSpan(name="noop")""",
    "tracing.console": "ConsoleTracer()",
    "tracing.file": "FileTracer(path)",
    "utils.schema": "†function_to_schema(func)",
    "utils.tokens": "†count_tokens(text, model?)\n†truncate_to_tokens(text, max_tokens, model?)",
    "utils.pretty": """
        †pretty_result(result)
        †pretty_error(error)
        †pretty_tool_call(name, args)
        †pretty_stream_delta(delta)""",
    "exceptions": """
        FluxError
        MaxTurnsExceeded(message=ANY)
        ModelBehaviorError(message=ANY)
        UserError(message=ANY)
        ToolError(tool_name, tool_error)
        ToolTimeoutError(tool_name, timeout_seconds)
        ProviderError(provider, message, status_code?)
        HandoffError
        ConfigurationError
        GuardrailTripwireError(guardrail_name, details="")
        InputGuardrailTripwireTriggered(guardrail_name, details="")
        OutputGuardrailTripwireTriggered(guardrail_name, details="")""",
}
ENTRY = re.compile(r"(†?)(\w+)(?:\.(\w+))?(?:([({])(.*).)?")
ENTRIES = [
    (module, line.strip())
    for module, text in INVENTORY.items()
    for line in text.strip().splitlines()
]


def parameters(target):
    """A dataclass's factories count as the values that they make."""
    found = dict(inspect.signature(target).parameters)
    for field in dataclasses.fields(target) if dataclasses.is_dataclass(target) else ():
        if field.init and field.default_factory is not dataclasses.MISSING:
            found[field.name] = found[field.name].replace(default=field.default_factory())
    return found


@pytest.mark.parametrize(("module", "entry"), ENTRIES)
def test_a_name_is_where_and_as_programs_expect(module, entry):
    dagger, name, method, bracket, listed = ENTRY.fullmatch(entry).groups()
    found = getattr(import_module(f"flux.{module}"), name)

    assert getattr(import_module(f"flux.{module.partition('.')[0]}"), name) is found
    assert dagger or getattr(flux, name) is found
    assert bracket != "{" or dataclasses.is_dataclass(found)
    if not bracket:
        return
    known = {each: getattr(flux, each) for each in ("AgentSettings", "ModelSettings", "Usage")}
    promised = parameters(
        eval(f"lambda {listed.replace('?', '=None')}: None", {"ANY": ANY, **known})
    )
    actual = parameters(getattr(found, method) if method else found)
    for place, wanted in enumerate(promised.values()):
        given = actual[wanted.name]
        assert wanted.default == given.default, wanted.name
        assert (wanted.default is wanted.empty) == (given.default is given.empty), wanted.name
        if wanted.kind is not wanted.KEYWORD_ONLY:
            assert (list(actual)[place], given.kind) == (wanted.name, wanted.kind)
    for added in (each for each in actual.values() if each.name not in promised):
        assert added.default is not added.empty or added.kind.name.startswith("VAR_"), added.name


def test_all_that_flux_exports_can_be_imported():
    assert {"Flux", "Approver", "Request", "Review", "Outcome"} <= set(flux.__all__)
    assert all(getattr(flux, name) for name in flux.__all__)


def test_importing_a_package_loads_none_of_its_modules():
    code = "import sys, flux.models; print(*sorted(m for m in sys.modules if m.startswith('flux')))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "flux flux.models\n"
