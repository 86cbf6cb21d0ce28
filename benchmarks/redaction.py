"""Redaction with 100 secrets and with 1,000, each in all its encoded forms."""

import random
import string
import sysconfig
import time
from base64 import b64encode
from functools import partial
from pathlib import Path

from benchmarks.measuring import MEGABYTE, Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.secrets.registry import Secrets, SecretStream

TEXT_CHARACTERS = 10_000_000
CHUNK_CHARACTERS = 8
CHUNKS = 20_000
ACCENTED = str.maketrans("eoz", "éд語")


def measure(bench: Bench) -> list[Row]:
    chance = random.Random(0)
    alphabet = string.ascii_letters + string.digits + "+/"
    many = ["".join(chance.choices(alphabet, k=40)) for _ in range(1000)]
    values = many[:100]
    secrets, source = _registered(values), _python_source()
    plain, accented, crowded, built, streamed = medians(
        partial(_redact, secrets, _planted(source, values), len(values)),
        partial(_redact, secrets, _planted(source.translate(ACCENTED), values), len(values)),
        partial(_redact, _registered(many), _planted(source, many), len(many)),
        partial(_build, values[:5]),
        partial(_stream, secrets, source[: CHUNKS * CHUNK_CHARACTERS] + values[0]),
        rounds=5,
    )
    speed = partial(Row, unit="MB/s", target=Target(80, at_least=True))
    return [
        speed("Redacting 100 secrets, ASCII text", ours=plain["speed"]),
        speed("The same, non-ASCII text", ours=accented["speed"]),
        speed("Redacting 1,000 secrets, ASCII text", ours=crowded["speed"]),
        Row("Building the matcher for 5 secrets", unit="ms", ours=built["ms"]),
        Row("Redacting a streamed chunk, 100 secrets", unit="µs", ours=streamed["us"]),
    ]


def _registered(values: list[str]) -> Secrets:
    secrets = Secrets()
    for number, value in enumerate(values):
        secrets.register(f"KEY_{number}", value)
    return secrets


def _python_source() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(file.read_bytes().decode("ascii", errors="ignore") for file in files)
    return (text * (TEXT_CHARACTERS // len(text) + 1))[:TEXT_CHARACTERS]


def _planted(text: str, values: list[str]) -> str:
    """With each secret in it once, every other one as base64."""
    step = len(text) // len(values)
    return "".join(
        text[number * step : (number + 1) * step]
        + (b64encode(value.encode()).decode() if number % 2 else value)
        for number, value in enumerate(values)
    )


def _redact(secrets: Secrets, text: str, planted: int) -> Sample:
    since = time.perf_counter()
    redacted = secrets.redact(text)
    seconds = time.perf_counter() - since
    expect("the masks", redacted.count("[redacted:KEY_"), planted)
    return {"speed": len(text.encode()) / MEGABYTE / seconds}


def _build(values: list[str]) -> Sample:
    since = time.perf_counter()
    redacted = _registered(values).redact(values[0])
    seconds = time.perf_counter() - since
    expect("the mask", redacted, "[redacted:KEY_0]")
    return {"ms": seconds * 1000}


def _stream(secrets: Secrets, text: str) -> Sample:
    chunks = [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]
    stream, since = SecretStream(secrets), time.perf_counter()
    shown = "".join(map(stream.feed, chunks)) + stream.finish()
    seconds = time.perf_counter() - since
    expect("the streamed text", shown, secrets.redact(text))
    return {"us": seconds / len(chunks) * 1e6}
