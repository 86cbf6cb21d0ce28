"""Parsers of typed answers. A line that could be anything else gives None."""

from flux.envelope.recovery import Settled
from flux.services.chat.view import Decision, Proposal

SETTLEMENTS: dict[Settled, str] = {
    "retry": "retry: run it again",
    "done": "done: it happened",
    "fail": "fail: it did not, and should not",
}


def approval_hint(proposal: Proposal) -> str:
    choices = "[y/a/n] yes, always, or no" if proposal.always else "[y/n] yes or no"
    return f"{choices}; words after n tell the model why"


def decision(text: str, offers_always: bool) -> Decision | None:
    word, *reason = text.split(maxsplit=1) or [""]
    match word.lower().rstrip(",:."):
        case "y" | "yes" if not reason:
            return Decision("yes")
        case "a" | "always" if offers_always and not reason:
            return Decision("always")
        case "n" | "no":
            return Decision("no", *reason)
        case first if reason and first not in ("y", "yes", "a", "always"):
            return Decision("no", text)  # A sentence is a message for the model.
    return None


def yes_or_no(text: str) -> bool | None:
    return {"y": True, "yes": True, "n": False, "no": False}.get(text.strip().lower().rstrip("."))


def choice(text: str, options: tuple[str, ...]) -> str:
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    return text if text in options else numbered.get(text, text)


def settlement(text: str) -> Settled | None:
    chosen = choice(text.lower(), tuple(SETTLEMENTS))
    return next((settled for settled in SETTLEMENTS if settled == chosen), None)
