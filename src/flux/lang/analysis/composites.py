"""Checks the call graph: no recursion, bounded depth, and no call outside a `with_tools`.

Only ops that end within the depth limit are looked into, so no chain of calls exhausts the stack.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from flux.lang import tree
from flux.lang.analysis.callees import Callees
from flux.lang.analysis.findings import Findings
from flux.lang.limits import MAX_CONTAINERS

_LONGEST_CYCLE_SHOWN = 20


class CallGraph:
    def __init__(
        self, calls: Mapping[str, Iterable[tree.Call]], callees: Callees, findings: Findings
    ) -> None:
        """`calls` holds those of operations that each composite op makes."""
        self._calls = {op: _first_of_each(made) for op, made in calls.items()}
        self._callees = callees
        self._findings = findings
        self._outside: set[int] = set()
        self.depths: dict[str, int] = {}
        """The ops that end within the limit, each after all that it calls."""

    def check_nesting(self) -> None:
        done: set[str] = set()
        for root in self._calls:
            if root in done:
                continue
            path, positions, pending = [root], {root: 0}, [iter(self._calls[root])]
            while path:
                call = next(pending[-1], None)
                if call is None:
                    pending.pop()
                    done.add(op := path.pop())
                    del positions[op]
                    self._measure(op)
                elif call.name in positions:
                    self._report_cycle(call, path, positions[call.name])
                elif call.name in self._calls and call.name not in done:
                    positions[call.name] = len(path)
                    path.append(call.name)
                    pending.append(iter(self._calls[call.name]))

    def _report_cycle(self, call: tree.Call, path: list[str], start: int) -> None:
        cycle = path[start : start + _LONGEST_CYCLE_SHOWN]
        if start + len(cycle) < len(path):
            cycle += ["…", path[-1]]
        chain = " -> ".join([*cycle, call.name])
        self._findings.error(call.at, f"recursion is not allowed: {chain}; use 'repeat' or 'each'")

    def _measure(self, op: str) -> None:
        inner = [call for call in self._calls[op] if call.name in self._calls]
        if any(call.name not in self.depths for call in inner):
            return  # The cause has been reported further in.
        deepest = max(inner, key=lambda call: self.depths[call.name], default=None)
        if deepest is None or self.depths[deepest.name] < MAX_CONTAINERS:
            self.depths[op] = self.depths[deepest.name] + 1 if deepest else 1
            return
        self._findings.error(
            deepest.at,
            f"composite ops nest at most {MAX_CONTAINERS} deep, "
            f"and this call makes '{op}' {MAX_CONTAINERS + 1} deep",
        )

    def check_scope(self, scope: tree.WithTools, calls: Sequence[tree.Call]) -> None:
        """A call that several scopes refuse is reported for the first that is checked."""
        self._callees.check_listed(scope.tools, scope.at, self._findings)
        listed, signatures = set(scope.tools), self._callees.signatures
        if not all(name in signatures for name in listed):
            listed |= self._misspelt_calls(listed, calls)

        @cache
        def chain_to_unlisted(name: str) -> tuple[str, ...]:
            if name not in listed:
                return () if signatures[name].internal else (name,)
            for call in self._calls[name] if name in self.depths else ():
                if rest := chain_to_unlisted(call.name):
                    return (name, *rest)
            return ()

        for call in calls:
            if id(call) not in self._outside and (chain := chain_to_unlisted(call.name)):
                self._outside.add(id(call))
                through = f", and is called here through {' -> '.join(chain)}" if chain[1:] else ""
                where = f"the 'with_tools' list on line {scope.at.line}"
                self._findings.error(call.at, f"'{chain[-1]}' is not in {where}{through}")

    def _misspelt_calls(self, listed: set[str], calls: Sequence[tree.Call]) -> set[str]:
        """The called ops that the list misspells, so that one mistake gives one error."""
        unlisted = {call.name for call in calls} - listed
        misspelt = (name for name in sorted(listed) if name not in self._callees.signatures)
        hints = "".join(self._findings.suggester.suggest(name, unlisted) for name in misspelt)
        return unlisted.intersection(hints.split("'"))


def _first_of_each(calls: Iterable[tree.Call]) -> list[tree.Call]:
    first: dict[str, tree.Call] = {}
    for call in calls:
        first.setdefault(call.name, call)
    return list(first.values())
