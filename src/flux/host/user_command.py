"""`!command`: a command that the user typed, as a run of the session like any other."""

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.approval import Approver, Request, Review
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.host.run import Run
from flux.journal.records import DURING
from flux.loop.user_notes import COMMAND_FILE
from flux.ops.process.user_command import arguments_for

_SOURCE = (
    "flow command(command: String, program: String, args: List)\n  return proc.run(program, args)\n"
)


class _TypedByUser(Struct, frozen=True):
    """Typing a command approves it. What it asks for while it runs is put to `person`."""

    caller: str
    person: Approver | None

    async def review(self, request: Request) -> Review | None:
        if DURING not in request.step:
            return Review(True, self.caller)
        return await self.person.review(request) if self.person else None


def start_user_command(host: Host, line: str, session: str | None, options: RunOptions) -> Run:
    options = replace(options, approver=_TypedByUser(options.caller, options.approver))
    inputs = {"command": line, **arguments_for(line)}
    program = host.load(_SOURCE, COMMAND_FILE)
    return host.start_flow(program, inputs, options=options, session=session)
