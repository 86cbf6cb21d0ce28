"""What a program can call. A built-in name always means the built-in."""

from collections.abc import Iterable, Mapping

from flux.lang import tree
from flux.lang.analysis.findings import Findings
from flux.lang.analysis.types import LIST, NULL, STRING
from flux.lang.arguments import signature_of
from flux.lang.entries import is_app
from flux.lang.functions import FUNCTIONS
from flux.lang.signature import Signature, Slot


def _effect(name: str, effect: str, *slots: Slot) -> Signature:
    return Signature(name, slots, effects=frozenset({effect}), idempotency="non_idempotent")


APP_OPERATIONS = {
    signature.name: signature
    for signature in (
        Signature(
            "emit",
            (Slot("event", STRING), Slot("payload", required=False)),
            effects=frozenset({"write_db"}),
        ),
        _effect("send", "send_external", Slot("channel", STRING), Slot("message")),
        _effect("ask", "send_external", Slot("channel", STRING), Slot("message")),
        _effect("spawn", "write_db", Slot("run", STRING), Slot("input", required=False)),
        Signature(
            "search",
            (
                Slot("query", STRING),
                Slot("source", STRING | NULL, required=False),
                Slot("limit", frozenset({"integer"}) | NULL, required=False),
            ),
            LIST,
            effects=frozenset({"read"}),
        ),
    )
}
"""What a program can call if it is an app."""


class Callees:
    """The signatures that a program can call, with its own flows and composite ops."""

    def __init__(self, program: tree.Program, operations: Mapping[str, Signature]) -> None:
        flows = [each for each in program.declarations if isinstance(each, tree.Flow)]
        of_app = APP_OPERATIONS if is_app(program) else {}
        built_in = {**operations, **{name: each.signature for name, each in FUNCTIONS.items()}}
        self.flows = frozenset(flow.name for flow in flows if flow.kind == "flow")
        self.composites: dict[str, tree.Flow] = {}
        for flow in flows:
            other = built_in.get(flow.name)
            is_taken = other and not (other.registered or other.from_exchange)
            if flow.kind == "op" and not is_taken and flow.name not in of_app:
                self.composites.setdefault(flow.name, flow)
        own = {name: signature_of(op) for name, op in self.composites.items()}
        self.signatures = of_app | built_in | own

    def check_listed(self, names: Iterable[str], at: tree.Span, findings: Findings) -> None:
        """For a list of operations' names, which starts just after `at`."""
        for name in dict.fromkeys(names):
            if name not in self.signatures:
                hint = findings.suggester.suggest(name, self.signatures)
                hint = with_grants(hint, name, self.signatures)
                findings.error(findings.word_after(at, name), f"unknown operation '{name}'{hint}")


def with_grants(hint: str, name: str, signatures: Mapping[str, Signature]) -> str:
    """The hint for an unknown name, which with Exchange need not be a misspelt one."""
    granted = [key for key, each in signatures.items() if each.from_exchange]
    if labelled := [f"'{key}'" for key in granted if key.startswith(f"{name}__")]:
        return f"; it has several connections, so name one: {', '.join(labelled)}"
    return f"{hint} (Exchange may not grant it: 'flux ops' lists what it does)" if granted else hint
