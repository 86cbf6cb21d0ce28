"""Reads for the system prompt. Each is judged as the operation that it stands for.

Nobody is asked: what policy does not plainly allow is refused. The caller records the result.
"""

from glob import escape

from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.exceptions import Denied, RunError, UserError
from flux.ops.files import read
from flux.ops.git import ops
from flux.system.base import SymlinkInPath
from flux.values import Json

HOME = "$FLUX_HOME/"
"""What the name of a file of the user's starts with."""

_READS = {operation.name: operation for operation in (*read.OPERATIONS, *ops.OPERATIONS)}


async def permitted(call: Call, name: str, **arguments: Json) -> Call:
    """That call of a built-in read, if it is allowed outright. No scope applies."""
    site = replace(call.site, scope=replace(call.site.scope, allowed=None))
    inner = await call.run.gate.authorize(site, _READS[name], arguments)
    if inner.verdict.decision != "allow":
        raise Denied(f"{name} needs approval ({inner.verdict.rule})")
    return inner


async def is_present(call: Call, path: str) -> bool:
    """A link that leads out of reach is, so that it can be named as left out."""
    system = call.run.system
    try:
        if path.startswith(("../", "/")):
            path = (await system.resolve(path, follow=False))[-1]
        return await system.exists(path)
    except SymlinkInPath:
        try:
            return await system.exists((await system.resolve(path))[-1])
        except RunError:
            return True
    except RunError:
        return False


async def quote(call: Call, file: str) -> str:
    """The redacted text of a file in the workspace, or under `HOME`."""
    if file.startswith(HOME):
        path = file.removeprefix(HOME)
        try:
            if (reader := call.run.user_files(escape(path)).get(path)) is None:
                raise RunError("there is no such file")
            text = reader()
        except UserError as error:
            raise RunError(str(error)) from None
    else:
        text = await read.text_of(await permitted(call, "read", path=file), file)
    return str(call.run.secrets.redact(text)).removeprefix("\ufeff").replace("\r\n", "\n")
