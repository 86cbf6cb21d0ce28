import json
import re
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flux.secrets.registry import Secrets, SecretStream

MASK = "[redacted:S]"
seeded = settings(derandomize=True, max_examples=100, database=None, deadline=None)
values = st.text('abXY019 /+?>&~"\\é語😀', min_size=6, max_size=70).filter(lambda v: v == v.strip())

ENCODINGS = [
    str,
    quote,
    quote_plus,
    lambda value: quote(value, safe=""),
    lambda value: re.sub("%..", lambda escape: escape[0].lower(), quote_plus(value, safe="/")),
    lambda value: json.dumps(value)[1:-1],
    lambda value: json.dumps(value, ensure_ascii=False)[1:-1],
    lambda value: json.dumps(value)[1:-1].replace("/", "\\/"),
    lambda value: value.encode().hex(),
    lambda value: value.encode().hex().upper(),
    lambda value: b64encode(value.encode()).decode(),
    lambda value: urlsafe_b64encode(value.encode()).decode().rstrip("="),
]
encodings = st.sampled_from(ENCODINGS)


def holding(*values, name="S"):
    secrets = Secrets()
    for value in values:
        secrets.register(name, value)
    return secrets


@seeded
@given(values)
def test_every_form_is_masked_and_cannot_be_written_over(value):
    secrets = holding(value)
    for encode in ENCODINGS:
        text = f"({encode(value)})"
        assert secrets.redact(text) == f"({MASK})"
        assert secrets.masked_over(text.encode(), f"({MASK})".encode()) == "S"


@seeded
@given(values, st.integers(0, 80), st.integers(0, 5), st.sampled_from(["\n", "\r\n"]))
def test_base64_is_masked_at_any_alignment_and_wrapped(value, before, after, end):
    data = b"u" * before + value.encode() + b"!" * after
    for encode, width in [(b64encode, 64), (b64encode, 76), (urlsafe_b64encode, 1000)]:
        text = end.join(re.findall(f".{{1,{width}}}", encode(data).decode()))
        left, right = holding(value).redact(text).replace(end, "").split(MASK)
        assert len(left) * 6 < before * 8 + 6
        assert len(right.rstrip("=")) * 6 < after * 8 + 12


@seeded
@given(values, encodings, st.integers(1, 9))
def test_no_chunk_shows_a_part_of_any_form(value, encode, size):
    text, stream = f"({encode(value)})\n{MASK}", SecretStream(holding(value))
    shown = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(shown) + stream.finish() == f"({MASK})\n{MASK}"


@seeded
@given(values, encodings, st.data())
def test_a_cut_at_any_byte_leaves_no_part(value, encode, data):
    form = encode(value).encode()
    first = data.draw(st.integers(1, len(form) - 1))
    last = data.draw(st.integers(first, len(form) - 1))
    head, tail = b"(" + form + b"|" + form[:first], form[last:] + b"|" + form + b")"
    head, tail = holding(value).redact_cut(*(s.decode(errors="replace") for s in (head, tail)))
    assert head.rstrip("\ufffd") in (f"({MASK}|", f"({MASK}|{MASK}")
    assert tail.lstrip("\ufffd") in (f"|{MASK})", f"{MASK}|{MASK})")


@seeded
@given(st.lists(st.sampled_from(["reda", "cted", "]", "[", "S]ab", "ab", ":", "\n", MASK])))
def test_redacting_twice_or_in_pieces_changes_nothing(pieces):
    secrets = holding("reda", "redacted", "S]ab", "ab[r", "ab\nab")
    once, stream = secrets.redact("".join(pieces)), SecretStream(secrets)
    assert secrets.redact(once) == once
    assert "".join(map(stream.feed, pieces)) + stream.finish() == once


def test_a_short_secret_does_not_garble_ordinary_text():
    text = "YWJjZ 61626364 ab\ncd"
    assert holding("abcd").redact(f"{text} abcd YWJjZA==") == f"{text} {MASK} {MASK}"


def test_a_number_is_masked():
    redacted = holding("48151623", "0001").redact({"a": [48151623, 48151623.0, 4815, 1, True]})
    assert redacted == {"a": [MASK, MASK, 4815, 1, True]}


def test_each_name_of_a_value_gives_it():
    secrets = holding("same-value")
    secrets.register("OTHER", "same-value")
    assert secrets.value_of("OTHER") == "same-value"


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ("first line\nsecond line\nthird line", f"first line\n{MASK}\nthird line", "S"),
        (f"# {MASK}\nk=tok-4f9a1c77", f"k={MASK}", "S"),
        (f"# {MASK}\nk=tok-4f9a1c77", f"# {MASK}\n", None),
        ("k=tok-4f9a1c77", f"# {MASK}\nk=tok-4f9a1c77", None),
    ],
)
def test_only_a_mask_in_place_of_a_secret_counts_as_written_over(before, after, name):
    secrets = holding("tok-4f9a1c77", "first line\nsecond line\nthird line")
    assert secrets.masked_over(before.encode(), after.encode()) == name
