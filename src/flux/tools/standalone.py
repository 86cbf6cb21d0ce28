"""A built-in tool that is called outside a run. Its one call is a flow, so it has no shortcut."""

import re

from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.envelope.validation import check_arguments
from flux.exceptions import InvalidValue, UserError
from flux.host.answers import as_json
from flux.host.flux import Flux
from flux.schemas import to_value
from flux.tools.base import ToolResult
from flux.values import Object


async def run_alone(operation: Operation, arguments: Object, flux: Flux | None) -> ToolResult:
    if flux is None:
        async with Flux() as default:
            return await run_alone(operation, arguments, default)
    host, name = flux._host, operation.name
    fix = f'build the tool with host=Flux(allow=["{name}"]), or with a host that has an approver'
    try:
        given = check_arguments(name, operation.schema, to_value(arguments))
        parameters = ", ".join(f"{key}: Any" for key in given)
        passed = ", ".join(f"{key}: {key}" for key in given)
        source = f"flow tool({parameters})\n  return {name}({passed})\n"
        options = replace(
            flux._tool_options or host.options,
            catalogue=host.catalogue.with_operations({name: operation}),
            unattended=fix,
        )
        await host.prepare(options)
        program = host.load(source, "<source>", options=options)
        inputs = as_json("the inputs", given)
        outcome = await host.start_flow(program, inputs, options=options).execute()
    except (InvalidValue, UserError) as error:
        return ToolResult(f"Error: {error}", success=False)
    metadata = {"session": outcome.session, "status": outcome.status}
    if outcome.status == "done":
        return ToolResult(outcome.result, metadata=metadata)
    # The error starts with its place in the flow above, which the caller never saw.
    problem = re.sub(r"^<source>:\d+:\d+: ", "", outcome.error or "the call awaits an answer")
    return ToolResult(f"Error: {problem}", success=False, metadata=metadata)
