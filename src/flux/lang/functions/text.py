"""Functions of text. One that can multiply its input works out the size before it builds."""

from flux.exceptions import InvalidValue
from flux.lang.functions.function import pure
from flux.lang.functions.items import check_count
from flux.lang.limits import check_length, joined
from flux.lang.semantics import describe
from flux.values import Json, to_text

_PUNCTUATION = len('"",')  # What each String in a list adds to its JSON.


@pure
def join(items: list[Json], sep: str = "\n") -> str:
    """The items as one text, with `sep` (default a line break) between them."""
    parts = [to_text(item) for item in items]
    check_length(sum(map(len, parts)) + len(sep) * (len(parts) - 1))
    return sep.join(parts)


@pure
def split(s: str, sep: str = "\n", trim: bool = False) -> list[Json]:
    """The parts between each `sep` (default a line break; `""` gives characters), `trim` or not."""
    if not s:
        return []
    count = s.count(sep) + 1 if sep else len(s)
    check_length(len(s) - len(sep) * (count - 1) + _PUNCTUATION * count)
    parts = s.split(sep) if sep else list(s)
    return [part.strip() for part in parts] if trim else parts


@pure
def lower(s: str) -> str:
    """The text in lower case."""
    return s.lower()


@pure
def upper(s: str) -> str:
    """The text in upper case."""
    return s.upper()


@pure
def trim(s: str) -> str:
    """The text without white space at either end."""
    return s.strip()


@pure
def replace(s: str, from_: str, to: str) -> str:
    """The text with every `from`, taken literally, replaced by `to`."""
    check_length(len(s) + s.count(from_) * (len(to) - len(from_)))
    return s.replace(from_, to)


@pure
def repeat(s: str, n: int) -> str:
    """The text, `n` times over."""
    check_count("repeat", "n", n)
    check_length(len(s) * n)
    return s * n if s else ""  # Python refuses a huge count even of nothing.


@pure
def contains(s: str, sub: str) -> bool:
    """Whether `sub` occurs in the text."""
    return sub in s


@pure
def concat(*values: Json) -> Json:
    """The values joined as one text, or as one list if all of them are lists."""
    if values and all(isinstance(value, list) for value in values):
        return joined(values)
    return "".join(map(to_text, values))


@pure
def html_to_markdown(html: str) -> str:
    """The HTML as Markdown, without its title, scripts, styles and comments."""
    from flux.lang.functions.markup import to_markdown

    return to_markdown(html)


@pure
def cite(claims: list[Json]) -> str:
    """A Markdown list of claims, each a text or a `{text, source, span}`, with their sources."""
    return "\n".join(f"- {' '.join(_citation(claim).split())}" for claim in claims)


def _citation(claim: Json) -> str:
    if isinstance(claim, str):
        return claim
    if not isinstance(claim, dict) or (text := claim.get("text", claim.get("claim"))) is None:
        wanted = "a claim must be a String or an Object with a 'text'"
        raise InvalidValue(f"{wanted}, but 'cite' got {describe(claim)}")
    source = claim.get("source", claim.get("sources"))
    references = [*(source if isinstance(source, list) else [source]), claim.get("span")]
    where = ", ".join(to_text(reference) for reference in references if reference not in (None, ""))
    return f"{to_text(text)} ({where})" if where else to_text(text)
