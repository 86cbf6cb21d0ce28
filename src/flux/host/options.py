"""The options of a run: all that may differ between two runs of one host."""

from collections.abc import Callable

from msgspec import Struct

from flux.envelope.approval import Approver
from flux.envelope.modes import Mode
from flux.envelope.services import Event
from flux.envelope.settings import Settings
from flux.host.catalogue import Catalogue
from flux.ops.apps import AppBus

MAX_MODEL_CALLS = 50


class RunOptions(Struct, frozen=True, kw_only=True):
    """The options of one run. Make them from the host's: `replace(host.options, caller=name)`."""

    caller: str
    """Who starts the run, or answers it. A resumed run keeps the caller that it had."""
    settings: Settings
    listener: Callable[[Event], None]
    approver: Approver | None = None
    assume_yes: bool = False
    mode: Mode | None = None
    """With None, a new run takes the configured mode, and a resumed run the one that it had."""
    unattended: str | None = None
    """With no approver and no `assume_yes`, a call that asks is denied with this advice."""
    catalogue: Catalogue | None = None
    """The operations that the run can call, in place of the host's."""
    app: AppBus | None = None
    """The app that an app's run emits to and sends through."""
    origin: str | None = None
    """The service that accepts the run, and resumes it after a restart."""
    effort: str | None = None
    max_model_calls: int = MAX_MODEL_CALLS
    """For a turn. A flow has its own budgets."""
    max_cost: float | None = None
