"""`/rewind`: an undo of a turn and all that followed, and then a fork from before it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flux.exceptions import UserError
from flux.host.answers import runs_of
from flux.host.fork import fork_before
from flux.host.undo import start_undo
from flux.journal.records import Opened, Receipt
from flux.journal.store import RunInfo
from flux.present.terminal import escape_control, one_line
from flux.services.chat.answers import yes_or_no
from flux.services.chat.transcript import notice

if TYPE_CHECKING:
    from flux.services.chat.chat import Chat

_KEEP_FILES, _STAY = "Yes, and leave the files as they are", "No"


async def rewind(chat: Chat, number: str) -> None:
    host = chat.host
    if chat.agent:
        raise UserError(f"/rewind is not for {chat.agent}, which keeps its own conversation")
    runs = runs_of(host.store, chat.session) if chat.session else []
    openings = ((info, host.store.opened(info.session, info.run)) for info in runs)
    turns = [(info, opened) for info, opened in openings if opened.mode == "turn"]
    if not turns:
        chat.view.show(notice("Nothing to rewind."))
        return
    if not (turn := await _chosen(chat, turns, number)):
        return
    target, opened = turn
    undo = await chat.after_clean_up(
        lambda: start_undo(host, target, chat.run_options, last=runs[-1].run)
    )
    outcome = await chat.run_to_end(undo)
    if outcome.status != "done":
        was_refused = any(
            isinstance(it, Receipt) and not it.approved for it in undo.journal.records
        )
        if outcome.pending or was_refused or not await _goes_back_anyway(chat):
            chat.view.show(notice("The conversation was not rewound.", "warning"))
            return
    await chat.resume(fork_before(host, target))
    report = f"{outcome.result}\n" if outcome.result else ""
    chat.view.show(notice(f"{report}Rewound. `/resume {target.session}` has the later turns."))
    chat.edit_prompt(opened.title)


async def _chosen(
    chat: Chat, turns: list[tuple[RunInfo, Opened]], number: str
) -> tuple[RunInfo, Opened] | None:
    labels = [escape_control(one_line(" ".join(opened.title.split()), 70)) for _, opened in turns]
    options = tuple(
        f"{label} (turn {n})" if labels.count(label) > 1 else label
        for n, label in enumerate(labels, 1)
    )
    by_answer = {str(n): turn for n, turn in enumerate(turns, 1)}
    if not number:
        by_answer |= dict(zip(options, turns, strict=True))
    if not (answer := number or await chat.choose("Go back to before which turn?", options)):
        return None
    if answer not in by_answer:
        raise UserError(f"/rewind takes the number of a turn, from 1 to {len(turns)}")
    return by_answer[answer]


async def _goes_back_anyway(chat: Chat) -> bool:
    answer = await chat.choose("Rewind the conversation all the same?", (_KEEP_FILES, _STAY))
    return answer == _KEEP_FILES or bool(answer and yes_or_no(answer))
