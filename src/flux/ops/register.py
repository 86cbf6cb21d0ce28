"""`op.register`: the one place where a model writes Flux-Lang. It grants nothing.

It is a container, so a resumed run enters it again and installs the op again. Whether the source
was accepted depends on policy and on files, so that is recorded. Saving it is a write like another.
"""

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import InvalidValue, RunError, UserError
from flux.interpreter.decisions import decide
from flux.interpreter.registered import LONGEST_SOURCE, REGISTER, source_of
from flux.journal.records import Decided, Registered
from flux.lang.lexer import outline, scan
from flux.ops.files import write
from flux.system.base import Contents
from flux.values import Json, Object

PROJECT_FOLDER = ".flux/ops"

_WRITE = next(operation for operation in write.OPERATIONS if operation.name == "write")
_SOURCE = """\
Exactly one `op` in Flux-Lang, indented by two spaces:

op count_lines(pattern: String, most?: Number) -> Object
  description "Count the lines of the files that match."
  total = 0
  each path in glob(pattern: pattern)
    text = read(path: path)
    when text != ""
      total = total + len(split(text, "\\n"))
  return { total: total, note: "counted {pattern}" }

Call your tools with named arguments. Types: String, Number, Bool, List, Object, Any; `?` makes a \
parameter optional. Values are JSON, `{name}` in a string fills in a value, and `x.field` and \
`x[0]` reach into one. Also: `else` after `when`, `try` and `catch error`, `assert condition, \
"message"`, `&&`, `||`, `!`, and pure functions such as len, split, join, trim and contains. There \
is no recursion. Effects and risk are worked out from the body."""


async def _register(call: Call) -> Object:
    run, site = call.run, call.site.at("check")
    found: Object = {}
    if run.journal.find(Decided, site.step) is None:
        stop_if_cancelled(run.journal, site)
        try:
            found = await _checked(call)
        except UserError as error:
            found = {"problem": run.secrets.redact(str(error))}
    found = decide(run.journal, site, lambda: found)
    if "problem" in found:
        raise InvalidValue(f"nothing was registered:\n{found['problem']}")
    entry = Registered(found["name"], call.arguments["scope"], found["source"])
    if entry.scope == "project":
        file = {"path": entry.file, "content": entry.source}
        await run.dispatcher.dispatch(call.site.at(_WRITE.name), _WRITE, file)
    elif entry.scope == "global":
        file = {"name": entry.name, "source": entry.source}
        await run.dispatcher.dispatch(call.site.at(SAVE.name), SAVE, file)
    run.registry.install(entry, call.site.at("keep"))
    return {"name": entry.name, "scope": entry.scope, "exposed": found["exposed"]}


async def _checked(call: Call) -> Object:
    run, given = call.run, call.arguments
    source = source_of(given["source"], "source")
    name, text = source.flow.name, source.program.source.rstrip("\n") + "\n"
    stated = next((each.value for each in source.flow.settings if each.key == "expose"), None)
    expose, replaces = given.get("expose", stated is not False), given.get("replace", False)
    if stated not in (None, expose):
        raise UserError("the source's 'expose' line says otherwise than the argument")
    entry = Registered(name, given["scope"], text)
    run.registry.check(entry, call.site, replaces=replaces)
    if entry.scope in ("project", "global"):
        await _check_saving(call, entry, replaces=replaces)
    is_in_scope = call.site.scope.admits(name)
    if stated is None and not expose:
        text = source_of(_unexposed(text), entry.file).program.source
    return {"name": name, "source": text, "exposed": expose and is_in_scope}


async def _check_saving(call: Call, entry: Registered, *, replaces: bool) -> None:
    """Another session may have saved an op of this name since the run began."""
    run = call.run
    if entry.scope == "global" and not run.registry.can_save:
        raise UserError("this host has no Flux home, so it keeps no global ops")
    if not run.gate.may_offer(call.site, _WRITE):
        raise UserError(f"the scope {entry.scope} writes a file, which is not allowed here")
    in_project = f"{PROJECT_FOLDER}/{entry.name}.flux"
    try:
        exists = await run.system.exists(in_project)
    except RunError:  # No op is read from there, and a write there is refused in its turn.
        exists = False
    if entry.scope == "global":
        if exists:
            raise UserError(f"{in_project} would hide it; replace that, or use another name")
        exists = _global_source(call, entry.name) is not None
    if exists and not replaces:
        raise UserError(f"{entry.file} exists; set replace to replace it")


def _unexposed(source: str) -> str:
    """The source with an `expose false` line added, since only the source is stored."""
    header, *_ = outline(scan(source)[0], source, [])
    at = header.tokens[-1].at.line
    indent = header.children[0].indent if header.children else 2
    lines = source.split("\n")
    return "\n".join([*lines[:at], " " * indent + "expose false", *lines[at:]])


def _global_source(call: Call, name: str) -> bytes | None:
    read = call.run.user_files("ops/*.flux").get(f"ops/{name}.flux")
    try:
        return read().encode() if read else None
    except UserError:
        return b""


def _preview(call: Call) -> str:
    from flux.envelope.diffs import diff

    entry = Registered(scope="global", **call.arguments)
    change = Contents(entry.file, _global_source(call, entry.name), entry.source.encode())
    return diff([change], call.run.secrets)


async def _save(call: Call) -> None:
    try:
        call.run.registry.save(**call.arguments)
    except UserError as error:
        raise RunError(str(error)) from None


def newly_exposed(report: Json) -> list[str]:
    """The ops that a batch has registered for the model to call."""
    names = []
    for action in report.get("actions", ()) if isinstance(report, dict) else ():
        match action:
            case {"op": op, "value": {"name": str(name), "exposed": True}} if op == REGISTER:
                names.append(name)
    return names


SAVE = Operation(
    name="op.save",
    description="Write a global op to the Flux home.",
    schema=parameters(name=typed("string", "Its name."), source=typed("string", "Its source.")),
    effects=frozenset({"write_file"}),
    risk="high",
    internal=True,
    preview=_preview,
    perform=_save,
)

OPERATIONS = (
    Operation(
        name=REGISTER,
        description="Make a new operation out of existing ones, to call from the next round on.",
        schema=parameters(
            source=typed("string", _SOURCE, maxLength=LONGEST_SOURCE),
            scope=typed(
                "string",
                "How long it lasts. project and global write a file, and ask.",
                enum=["turn", "session", "project", "global"],
            ),
            replace=optional("boolean", "Replace a registered op of the same name."),
            expose=optional("boolean", "With false, only flows and other ops can call it."),
        ),
        returns="object",
        group="flows",
        effects=frozenset({"write_file"}),
        risk="medium",
        idempotency="conditional",
        container=True,
        perform=_register,
    ),
)
