"""Reads the YAML at the top of a role, a skill or a command. Every error names its line.

Files written for other tools have more keys, which are passed over, and often a value that is not
valid YAML, which is read as text.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeVar

import msgspec
import msgspec.inspect

from flux.exceptions import InvalidValue
from flux.values import Json, excerpt, suggestion, well_formed

Fields = TypeVar("Fields", bound=msgspec.Struct)

_LONGEST = 16_000
_NEAR = 0.8
_OF_OTHER_TOOLS = ("allowed-tools", "allowed_tools", "allowedtools", "arguments", "mode")
"""Keys that look like misspellings of ours, and are not."""
_KEY = re.compile(r"^([\w-]+)\s*:\s*")


def read_front_matter(text: str, file: str, fields: type[Fields]) -> tuple[Fields, str]:
    """The fields, and the body that follows them. A key with no value counts as absent."""
    head, body = _split(_lines(text), file)
    known = {field.encode_name.lower(): field for field in msgspec.structs.fields(fields)}
    spellings = {_bare(key): key for key in known}
    given, strangers = {}, {}
    for line, key, value in _entries(head, file):
        key = spellings.get(_bare(key), key)
        if key not in known:
            strangers[key] = line
        elif key in given:
            raise InvalidValue(f"{file}:{line}: '{key}' is given twice")
        elif value is not None:
            given[key] = _converted(value, known[key], f"{file}:{line}")
    absent = [key for key in known if key not in given]
    for key, line in strangers.items():
        if key not in _OF_OTHER_TOOLS and (hint := suggestion(key, absent, _NEAR)):
            raise InvalidValue(f"{file}:{line}: unknown key '{key}'{hint}")
    if missing := [key for key in absent if known[key].required]:
        raise InvalidValue(f"{file}:1: it needs `{missing[0]}:` at its top, between two --- lines")
    return fields(**{known[key].name: value for key, value in given.items()}), body


def line_of(text: str, key: str) -> int:
    """Where a key of the front matter is, for an error that is found in its value later."""
    keys = (_KEY.match(line) for line in _lines(text))
    return next((n for n, found in enumerate(keys, 1) if found and found[1].lower() == key), 1)


def _bare(key: str) -> str:
    return key.replace("-", "").replace("_", "")


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))


def _split(lines: list[str], file: str) -> tuple[str, str]:
    """The head keeps the line numbers that it has in the file."""
    start = next((number for number, line in enumerate(lines) if line.strip()), 0)
    if lines[start].strip() != "---":
        return "", "\n".join(lines).strip()
    ends = (n for n in range(start + 1, len(lines)) if lines[n].rstrip() in ("---", "..."))
    if (end := next(ends, None)) is None:
        raise InvalidValue(f"{file}:{start + 1}: the front matter has no closing --- line")
    head = "\n".join(_KEY.sub(r"\1: ", line).rstrip() for line in lines[start + 1 : end])
    if len(head) > _LONGEST:
        raise InvalidValue(f"{file}:{start + 1}: the front matter is over {_LONGEST:,} characters")
    return "\n" * (start + 1) + head, "\n".join(lines[end + 1 :]).strip()


def _entries(head: str, file: str) -> Iterator[tuple[int, str, Json]]:
    """The line, key and value of each entry. If the whole is not YAML, each is read by itself."""
    if (whole := _yaml_entries(head, file)) is not None:
        yield from whole
        return
    lines = head.split("\n")
    starts = [number for number, line in enumerate(lines) if _KEY.match(line)]
    before = lines[: starts[0]] if starts else lines
    for number, line in enumerate(before, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            raise InvalidValue(f"{file}:{number}: expected `key: value` lines")
    for start, end in pairwise([*starts, len(lines)]):
        entry = "\n".join(lines[start:end])
        key, _, text = entry.partition(":")
        parsed = _yaml_entries(entry, file)
        yield start + 1, key.lower(), parsed[0][2] if parsed else _unquoted(text.strip())


def _unquoted(text: str) -> str:
    return text[1:-1] if text[:1] in "\"'" and text[:1] == text[-1:] else text


def _yaml_entries(head: str, file: str) -> list[tuple[int, str, Json]] | None:
    """None unless it is a YAML mapping. Scalars stay as written: `description: no` is text."""
    import yaml

    try:
        root = yaml.compose(head, yaml.SafeLoader)
    except yaml.MarkedYAMLError:
        return None
    except yaml.reader.ReaderError as error:
        line = head.count("\n", 0, error.position) + 1
        raise InvalidValue(f"{file}:{line}: it has a control character") from None
    except RecursionError:
        raise InvalidValue(f"{file}:1: the front matter is nested too deeply") from None
    if not isinstance(root, yaml.MappingNode):
        return None

    def text(node: yaml.Node) -> Json:
        if not isinstance(node, yaml.ScalarNode):
            return {}
        return None if node.tag.endswith(":null") else well_formed(node.value).strip()

    entries = []
    for key, node in root.value:
        value = list(map(text, node.value)) if isinstance(node, yaml.SequenceNode) else text(node)
        entries.append((key.start_mark.line + 1, str(text(key)).lower(), value))
    return entries


def _converted(value: Json, field: msgspec.structs.FieldInfo, where: str) -> Json:
    """A choice among words may be in any letter case."""
    kind = msgspec.inspect.type_info(field.type)
    kinds = kind.types if isinstance(kind, msgspec.inspect.UnionType) else (kind,)
    words = [w for k in kinds if isinstance(k, msgspec.inspect.LiteralType) for w in k.values]
    if field.type is str and isinstance(value, list):  # Text in brackets, such as `[file]`.
        value = f"[{', '.join(item for item in value if isinstance(item, str))}]"
    elif field.type is bool and isinstance(value, str):
        value = {"yes": "true", "no": "false"}.get(value.lower(), value)
    try:
        return msgspec.convert(str(value).lower() if words else value, field.type, strict=False)
    except msgspec.ValidationError as error:
        problem = f"{excerpt(value)} is not one of {', '.join(map(str, words))}" if words else error
        raise InvalidValue(f"{where}: {field.encode_name}: {problem}") from None
