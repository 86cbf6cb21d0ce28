"""Operations that list and run other flows. What they load is recorded, as any read is."""

from collections.abc import Callable, Mapping

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import InvalidValue, RunError, UserError
from flux.interpreter.flows import Interpreter, check_inputs
from flux.interpreter.old_runs import is_old
from flux.journal.records import Subject
from flux.lang.check import load
from flux.lang.effects import Effect
from flux.lang.entries import entry_of, flows_of, is_app
from flux.ops.apps import AppOperations, limit_to_app_tools
from flux.ops.files.read import text_of
from flux.system.base import System
from flux.values import Json, Object, suggestion

FOLDER = ".flux/flows"


async def project_flows(system: System) -> dict[str, str]:
    """The path of each flow that the project has saved, by name."""
    folder = (await system.resolve(FOLDER))[-1]
    paths = await system.glob(folder, "/*.flux") if await system.exists(folder) else []
    names = (path.rpartition("/")[2] for path in paths)
    return {name.removesuffix(".flux"): f"{FOLDER}/{name}" for name in names}


def user_flows(
    user_files: Callable[[str], Mapping[str, Callable[[], str]]],
) -> dict[str, Callable[[], str]]:
    """A reader for each flow that the user has saved, by name."""
    found = user_files("flows/*.flux").items()
    return {path.removeprefix("flows/").removesuffix(".flux"): read for path, read in found}


async def _list(call: Call) -> list[Object]:
    scopes = dict.fromkeys(user_flows(call.run.user_files), "user")
    scopes |= dict.fromkeys(await project_flows(call.run.system), "project")
    return [{"name": name, "scope": scopes[name]} for name in sorted(scopes)]


async def _locate(call: Call) -> Object:
    """A project's flow is given by its path, so that reading it meets the rules on that file."""
    name, in_project = call.arguments["name"], await project_flows(call.run.system)
    if name in in_project:
        return {"file": in_project[name]}
    saved = user_flows(call.run.user_files)
    if name not in saved:
        raise RunError(f"no saved flow '{name}'{suggestion(name, [*saved, *in_project])}")
    try:
        return {"file": f"{name}.flux", "source": saved[name]()}
    except UserError as error:
        raise RunError(str(error)) from None


async def _source(call: Call) -> tuple[str, str, str | None]:
    """The file and the source that the call means, and the flow in it if that is named."""
    name, path = call.arguments.get("name"), call.arguments.get("path")
    if (name is None) == (path is None):
        raise InvalidValue("flow_run takes a name or a path, and not both")
    program, dispatch = call.site.program, call.run.dispatcher.dispatch
    if program and name in flows_of(program, ("flow",)):
        return program.file, program.source, name
    if name is not None and not name.endswith(".flux"):
        found = await dispatch(call.site.at("flow.locate"), _LOCATE, {"name": name})
        if "source" in found:
            return found["file"], found["source"], None
        path = found["file"]
    path = str(path or name)
    return path, await dispatch(call.site.at("flow.load"), LOAD, {"path": path}), None


async def _run(call: Call) -> Json:
    file, source, entry = await _source(call)
    inputs, operations = call.arguments.get("inputs", {}), call.run.catalogue
    try:
        signatures = {name: op.signature for name, op in operations.items()}
        program = load(source, file, signatures, stored=is_old(call.run.journal.opened))
        flow = entry_of(program, entry, ("flow",))
    except UserError as error:
        raise InvalidValue(str(error)) from None
    check_inputs(flow, inputs)
    if is_app(program):
        operations = {**AppOperations(None, program).of(None), **operations}
    site = limit_to_app_tools(call.site, program)
    return await Interpreter(call.run, program, operations).run(flow, dict(inputs), site)


_READ: frozenset[Effect] = frozenset({"read"})
_LOCATE = Operation(
    name="flow.locate",
    description="Find a saved flow.",
    schema=parameters(name=typed("string", "Its name.")),
    effects=_READ,
    internal=True,
    perform=_locate,
)
LOAD = Operation(
    name="flow.load",
    description="Read a flow's source.",
    schema=parameters(path=typed("string", "Its file.", minLength=1)),
    effects=_READ,
    internal=True,
    subjects=lambda arguments: [Subject("read", arguments["path"])],
    perform=lambda call: text_of(call, call.arguments["path"]),
)

OPERATIONS = (
    Operation(
        name="flow_list",
        description="The saved flows of the project and the user, as {name, scope}.",
        schema=parameters(),
        returns="array",
        group="flows",
        effects=_READ,
        perform=_list,
    ),
    Operation(
        name="flow_run",
        description="Run a flow, and give its result. Each of its calls is judged as usual.",
        schema=parameters(
            name=optional("string", "A flow in the same file, or a saved one."),
            path=optional("string", "A file in the workspace."),
            inputs=optional("object", "Its inputs."),
        ),
        group="flows",
        effects=frozenset(),
        idempotency="conditional",
        model_calls=None,
        container=True,
        perform=_run,
    ),
)
