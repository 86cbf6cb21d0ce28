"""The context window that a run fits its requests to.

It is looked up only just before new work, and is kept in memory. What it leads to is recorded, as
a compaction's plan or a call's outcome, so a replay needs neither the server nor the price list.
"""

from typing import NoReturn

from flux.envelope.operation import Call
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.journal.journal import Journal, is_under
from flux.loop.history import History
from flux.models.context_window import Window, assumed_window, context_window
from flux.ops.ai.model_call import model_operation

_SHORT_REQUEST = 12_000
"""In tokens. Up to this size, a request is not worth loading the price list for."""


def _looked_up(journal: Journal) -> dict[str | None, Window]:
    """A view of the run: the latest window of each model."""
    return {}


async def _never(call: Call) -> NoReturn:
    raise AssertionError("this operation is only judged")


_MODEL_CALL = model_operation(_never)


async def look_up_window(run: RunServices, site: CallSite, size: int | None = None) -> None:
    """Bring the model's window up to date, for a request of about `size` tokens.

    Only a site that may call the model may ask its server.
    """
    if run.journal.replaying or site.cancellation or not run.gate.may_offer(site, _MODEL_CALL):
        return
    name, windows = _model_at(run, site), run.journal.view(_looked_up)
    is_short = size is not None and size <= _SHORT_REQUEST
    model = run.model(site.model)
    windows[name] = await context_window(model, name, run.settings.windows, use_list=not is_short)


def model_window(run: RunServices, site: CallSite) -> Window:
    name = _model_at(run, site)
    return run.journal.view(_looked_up).get(name) or assumed_window(name, run.settings.windows)


def window_at(run: RunServices, site: CallSite) -> int:
    """The model's, or less if its provider has refused a request of that size here."""
    key = refusal_key(run, site)
    learnt = (
        window
        for (refuser, thread), window in run.journal.view(History).current().windows.items()
        if refuser == key and (not thread or is_under(site.step, thread))
    )
    return min([model_window(run, site).tokens, *learnt])


def refusal_key(run: RunServices, site: CallSite) -> str | None:
    """What a refusal is recorded under. It lapses when the server is given another window."""
    name, window = _model_at(run, site), model_window(run, site)
    return f"{name} at {window.tokens}" if window.remedy else name


def _model_at(run: RunServices, site: CallSite) -> str | None:
    return site.model or run.journal.view(History).current().model
