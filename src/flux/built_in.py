"""The built-in operations, by name."""

from collections.abc import Mapping

from flux.envelope.operation import Operation
from flux.loop import segment, stages, subagents
from flux.ops import batches, evidence, flows, register
from flux.ops.ai import ops as ai
from flux.ops.files import read, write
from flux.ops.git import ops as git
from flux.ops.process import ops as process
from flux.ops.process import toolchains
from flux.ops.undo import ops as undo
from flux.ops.web import ops as web

_FAMILIES = (
    *(read, write, process, toolchains, git, web),
    *(flows, register, stages, ai, evidence, batches, segment, subagents, undo),
)
BUILT_IN: Mapping[str, Operation] = {
    operation.name: operation for family in _FAMILIES for operation in family.OPERATIONS
}
WITH_SHELL: Mapping[str, Operation] = {**BUILT_IN, **{op.name: op for op in process.SHELL}}
