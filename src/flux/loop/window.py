"""The context window that a run fits its requests to.

It is looked up only just before new work, and is kept in memory. What it leads to is recorded, as
a compaction's plan or a call's outcome, so a replay needs neither the server nor the price list.
"""

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.journal.journal import Journal, is_under
from flux.loop.history import History
from flux.models.context_window import Window, assumed_window, context_window, server_of
from flux.ops.ai.model_call import client_at, model_operation, never_performed

_SHORT_REQUEST = 12_000
"""In tokens. Up to this size, a request is not worth loading the price list for."""


class _Windows:
    """A view of the run: the latest window of each model."""

    def __init__(self, journal: Journal) -> None:
        self.latest: dict[str | None, Window] = {}
        self.final: set[str | None] = set()
        """The models that the price list was searched for, and that have no server to ask."""


_MODEL_CALL = model_operation(never_performed)


async def look_up_window(run: RunServices, site: CallSite, size: int | None = None) -> None:
    """Bring the model's window up to date, for a request of about `size` tokens.

    Only a site that may call the model may ask its server.
    """
    name, windows, client = _model_at(run, site), run.journal.view(_Windows), client_at(site)
    is_short = size is not None and size <= _SHORT_REQUEST
    if name in windows.final or (is_short and client):
        return
    if run.journal.replaying or site.cancellation or not run.gate.may_offer(site, _MODEL_CALL):
        return
    model = client.model if client else run.model(site.profile.model)
    # A program's own model has a name with no provider, which the list cannot have.
    use_list = not is_short and not (client and "/" not in client.name)
    windows.latest[name] = await context_window(
        model, name, run.settings.windows, use_list=use_list
    )
    if not is_short and server_of(model) is None:
        windows.final.add(name)


def model_window(run: RunServices, site: CallSite) -> Window:
    name, latest = _model_at(run, site), run.journal.view(_Windows).latest
    if name not in latest:
        latest[name] = assumed_window(name, run.settings.windows)
    return latest[name]


def window_at(run: RunServices, site: CallSite) -> int:
    """The model's, or less if its provider has refused a request of that size here."""
    tokens = model_window(run, site).tokens
    for (refuser, thread), window in run.journal.view(History).current().windows.items():
        if refuser == refusal_key(run, site) and (not thread or is_under(site.step, thread)):
            tokens = min(tokens, window)
    return tokens


def refusal_key(run: RunServices, site: CallSite) -> str | None:
    """What a refusal is recorded under. It lapses when the server is given another window."""
    name, window = _model_at(run, site), model_window(run, site)
    return f"{name} at {window.tokens}" if window.remedy else name


def _model_at(run: RunServices, site: CallSite) -> str | None:
    if client := client_at(site):
        return client.name
    return site.profile.model or run.journal.view(History).current().model
