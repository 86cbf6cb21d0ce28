"""The edits that the mock understands. It proposes one only for a file that the prompt names."""

import re

import msgspec

from flux.models.mock.task import Call, Result

_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|“[^”]*”)"""
_BARE_PATH = r"[\w~./-]*[./][\w-]+|(?-i:README|LICENSE|CHANGELOG|NOTES|[A-Z]\w+file)"
_PATH = (
    r"(?:(?:an?|the) )?(?:(?:new|empty) )?(?:file )?(?:(?:named|called) )?"
    rf"(?P<path>{_QUOTED}|{_BARE_PATH})(?![\w/-]|\.\w)"
)
_VERB = r"\b(?P<verb>write|create|append|add) "
_INTO = r"(?:to|into|in|at) (?:the end of )?"
_LABEL = r"(?:(?:the|a) (?:text|line|contents?|words?):? )?"
_WITH = rf"(?::|,? (?:with|containing|saying|that says):?)\s+{_LABEL}(?P<text>.+)"
_FORMS = [
    re.compile(form, re.IGNORECASE | re.DOTALL)
    for form in (
        rf"{_VERB}{_LABEL}(?:saying )?(?P<text>{_QUOTED}) {_INTO}{_PATH}",
        rf"{_VERB}(?:(?:a line )?{_INTO})?{_PATH}{_WITH}",
        rf"{_VERB}{_LABEL}(?:saying )?(?P<text>.{{1,500}}?) {_INTO}{_PATH}",
        rf"{_VERB}(?:{_INTO})?{_PATH}(?P<text>)",
    )
]
_NOT_A_REQUEST = re.compile(
    r"^\W*(?:what|which|who|why|how|where|when|does|did|is|explain)\b|\b(?:not|never|don.t) $",
    re.IGNORECASE,
)
_UNSPECIFIED = re.compile(r"(?:an?|one|another) (?:\w+ )?(?:line|note|entry)|something|")
_DEFAULT_TEXT = "A line from Flux's mock model."
_DENIAL = re.compile(r"\b(?:denied|refused|rejected|declined|not approved)\b", re.IGNORECASE)


class Edit(msgspec.Struct, frozen=True):
    operation: str
    path: str
    content: str

    @property
    def call(self) -> Call:
        return Call(self.operation, {"path": self.path, "content": self.content})

    @property
    def summary(self) -> str:
        return f"{self.operation.capitalize()} to {self.path}"

    def report(self, result: Result) -> str:
        if not result.failed:
            outcome = "is done"
        elif _DENIAL.search(result.text.replace(self.path, "")):
            outcome = "was denied"
        else:
            outcome = "failed"
        said = f" The result said: {result.text}" if result.text else ""
        return f"The {self.operation} to {self.path} {outcome}.{said}"


def requested_edit(prompt: str) -> Edit | None:
    match = next((found for form in _FORMS if (found := form.search(prompt))), None)
    if match is None or _NOT_A_REQUEST.search(prompt[: match.start()]):
        return None
    operation = "write" if match["verb"].lower() in ("write", "create") else "append"
    text = match["text"].strip()
    content = _DEFAULT_TEXT if _UNSPECIFIED.fullmatch(text) else _unquote(text)
    return Edit(operation, _unquote(match["path"]), content.removesuffix("\n") + "\n")


def _unquote(text: str) -> str:
    quoted = re.fullmatch(rf"({_QUOTED})[.!?]?", text)
    return quoted[1][1:-1] if quoted else text
