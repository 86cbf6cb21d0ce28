"""Compaction: a summary takes the place of the older part of a conversation.

The old part is summarized in pieces of half a window, so each request fits however long it is.
The journal keeps everything.
"""

from dataclasses import replace
from functools import partial

from msgspec import to_builtins

from flux.envelope.operation import Call
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.decisions import decide
from flux.journal.records import Decided, Finished, Told
from flux.loop.history import Conversation, History
from flux.loop.plan import checklist
from flux.loop.resources import shipped
from flux.loop.truncation import fitted
from flux.loop.window import look_up_window, refusal_key, window_at
from flux.models.base import ASKED_BY, Message, ModelRequest
from flux.models.codecs.attachments import attachments_of
from flux.models.context_window import BYTES_A_TOKEN, is_overflow, tokens_of
from flux.ops.ai.model_call import ask_model
from flux.values import Object

COMPACT = "compact"

_FULL = 0.8
_SMALLEST = 1000
_MOST_PARTS = 12
MOST_OVERFLOWS = 4
_OPENING = "[A summary stands for the earlier conversation. Read files again before you edit them.]"


def is_crowded(conversation: Conversation, window: int, overhead: int) -> bool:
    """Whether the next request is near the limit, and a summary would make it much shorter."""
    counted, length = conversation.counted
    if max(overhead, counted) + conversation.size()[0] <= window * _FULL:
        return False
    messages = fitted(conversation.messages, window)
    size = max(overhead + tokens_of(messages), counted + tokens_of(messages[length:]))
    return size > window * _FULL and size - overhead > window / 3


async def compact(run: RunServices, site: CallSite, thread: str, *, keeps: bool = True) -> str:
    """Gives the summary. With `keeps`, the latest messages stay as they are."""
    journal, history = run.journal, run.journal.view(History)
    if journal.find(Decided, site.step) is None:
        await look_up_window(run, site)
    plan = decide(journal, site, lambda: _plan(run, site, thread, keeps))
    window, summary, old = plan["window"], "", b""

    def request(part: int) -> ModelRequest:
        nonlocal old
        old = old or _transcript(history.messages(thread)[: plan["old"]], window)
        size = _piece(window)
        piece = old[part * size : (part + 1) * size].decode(errors="ignore")
        prompt = f"<summary>\n{summary}\n</summary>\n\n" if summary else ""
        prompt += f"<conversation>\n{piece}\n</conversation>\n\n"
        prompt += f"Write the summary, in {min(window // 16, 1500)} words at most."
        instructions, asked_by = shipped("prompts/summary.md"), (COMPACT, {"text": piece})
        return ModelRequest([Message("user", prompt)], instructions, extra={ASKED_BY: asked_by})

    for part in range(plan["parts"]):
        about = {"stage": COMPACT, "round": part + 1, "window": window}
        reply = await ask_model(run, site.at(f"part:{part + 1}"), about, partial(request, part))
        if reply.incomplete_reason or not reply.text.strip():
            problem = reply.incomplete_reason or "the summary is empty"
            raise RunError(f"the conversation could not be compacted: {problem}")
        summary = _ends_of(reply.text.strip(), window // 8)
    if plan["parts"] and journal.find(Told, site.step) is None:
        journal.append(Told(site.step, thread, _after(history, thread, plan, summary), True))
    return summary


async def compact_history(call: Call) -> str:
    """The session's whole conversation, in smaller pieces each time that one is refused."""
    run, site = call.run, call.site
    for attempt in range(MOST_OVERFLOWS):
        here = site.at(f"attempt:{attempt + 1}")
        try:
            return await compact(run, here, "", keeps=False)
        except RunError as error:
            if not is_overflow(str(error)):
                raise
            learn_from_refusal(run, here, "")
    return await compact(run, site.at(COMPACT), "", keeps=False)


def can_shrink(conversation: Conversation) -> bool:
    """Whether a cut or a summary could shorten it, in however small a window."""
    return len(conversation.messages) > 1 and conversation.size()[0] > _SMALLEST / 3


def learn_from_refusal(run: RunServices, site: CallSite, thread: str) -> None:
    """The provider says that the round's request was too long: narrow the window to suit."""

    def narrower() -> Object:
        history, window = run.journal.view(History), window_at(run, site)
        was_sent = run.journal.find(Finished, site.at("model").step) is not None
        sent = tokens_of(fitted(history.messages(thread), window)) if was_sent else window // 2
        window = max(min(sent, window * 3 // 4), _SMALLEST)
        return {"overflowed": refusal_key(run, site), "thread": thread, "window": window}

    decide(run.journal, site.at("overflow"), narrower)


def _plan(run: RunServices, site: CallSite, thread: str, keeps: bool) -> Object:
    """How many messages are `old`, and in how many `parts`. No call is parted from its results.

    A request that the model has not seen yet is never summarized, however long it is.
    """
    window, messages = window_at(run, site), run.journal.view(History).messages(thread)
    old, kept = len(messages), 0
    for index, message in reversed(list(enumerate(fitted(messages, window)))) if keeps else ():
        is_unanswered = message.role == "user" and index == len(messages) - 1
        kept += tokens_of([message])
        if not is_unanswered and (kept > window // 6 or not index):
            break
        if message.role != "tool":
            old = index
    parts = -(-len(_transcript(messages[:old], window)) // _piece(window))
    return {"window": window, "old": old, "parts": parts}


def _after(history: History, thread: str, plan: Object, summary: str) -> list[Object]:
    """Signed reasoning is left out, since a provider binds it to the history before it."""
    conversation = history.thread(thread)
    kept, text = conversation.messages[plan["old"] :], f"{_OPENING}\n\n{summary}"
    task = conversation.task
    if task and not any(message.role == "user" and message.content == task for message in kept):
        text += f"\n\n[The latest request was:]\n\n{_ends_of(task, plan['window'] // 8)}"
    if conversation.plan:
        text += f"\n\n[Your plan stands at:]\n\n{checklist(conversation.plan)}"
    kept = [replace(message, reasoning=attachments_of(message)) for message in kept]
    system = [each for each in conversation.messages[: plan["old"]] if each.role == "system"]
    messages = to_builtins([*system, Message("user", text), *kept])
    return [{key: value for key, value in each.items() if value} for each in messages]


def _transcript(messages: list[Message], window: int) -> bytes:
    def section(message: Message) -> str:
        calls = (f"calls {call.name}({call.arguments})" for call in message.tool_calls or ())
        speaker = f"result of {message.name}" if message.role == "tool" else message.role
        files = (f"[attached: {file}]" for file in message.parts or ())
        return "\n".join(filter(None, [f"## {speaker}", message.content, *files, *calls]))

    whole = "\n\n".join(map(section, fitted(messages, window)))
    return _ends_of(whole, _MOST_PARTS * (window // 2)).encode()


def _piece(window: int) -> int:
    return window // 2 * BYTES_A_TOKEN


def _ends_of(text: str, tokens: int) -> str:
    data, half = text.encode(), tokens * BYTES_A_TOKEN // 2 - 8
    if len(data) <= tokens * BYTES_A_TOKEN:
        return text
    return b"\n[...]\n".join([data[:half], data[-half:]]).decode(errors="ignore")
