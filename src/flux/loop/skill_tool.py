"""The tool with which a model loads a skill. It is offered only where there is one."""

from flux.envelope.operation import Call, Operation, optional, parameters, typed


async def _read(call: Call) -> str:
    from flux.loop.skills import load_skill

    return await load_skill(call)


READ_SKILL = Operation(
    name="read_skill",
    description="Load a skill's instructions, or another of its files.",
    schema=parameters(
        skill=typed("string", "Its name.", maxLength=200),
        file=optional("string", "A path in its folder.", maxLength=1000),
    ),
    effects=frozenset(),
    internal=True,
    perform=_read,
)
