"""Checks declarations: each key is known, each value well formed, and each name declared."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from flux.lang import tree
from flux.lang.analysis.callees import Callees
from flux.lang.analysis.findings import Findings
from flux.lang.analysis.keys import BUILT_IN_LOOPS, DECLARATIONS, KINDS, LIMITS, Key
from flux.lang.entries import settings_of
from flux.lang.functions import FUNCTIONS
from flux.values import Json

Declaration: TypeAlias = tree.Flow | tree.Section


class DeclarationChecker:
    def __init__(self, program: tree.Program, callees: Callees, findings: Findings) -> None:
        self._program = program
        self._callees = callees
        self._findings = findings
        self._names: dict[str, set[str]] = defaultdict(set, agent_loop=set(BUILT_IN_LOOPS))
        for each in program.declarations:
            self._names[each.kind].add(each.name or "")

    def check(self) -> None:
        self._findings.repeats(
            (_title(each), each.at)
            for each in self._program.declarations
            if each.kind in DECLARATIONS and (each.name or each.kind == "permissions")
        )
        for each in self._program.declarations:
            if each.kind == "board":
                self._findings.error(each.at, "'board' declarations are not supported")
            elif each.kind not in DECLARATIONS:
                self._findings.unknown(each.at, "declaration", each.kind, DECLARATIONS)
            elif (keys := self._keys(each)) is not None:
                self._settings(each, keys)
            if isinstance(each, tree.Flow):
                self._header(each)

    def _header(self, flow: tree.Flow) -> None:
        self._findings.repeats((f"parameter '{p.name}'", p.at) for p in flow.parameters)
        if flow.kind == "op" and flow.name not in self._callees.composites:
            owner = "a pure function" if flow.name in FUNCTIONS else "an operation"
            self._findings.error(
                self._findings.word_after(flow.at, flow.name),
                f"'{flow.name}' is already {owner}; give this op another name",
            )

    def _keys(self, node: Declaration) -> Mapping[str, Key] | None:
        """The keys that it takes, or None if its kind does not tell."""
        common, findings = DECLARATIONS[node.kind], self._findings
        if node.kind not in KINDS:
            return common
        kinds = KINDS[node.kind]
        given = next((each for each in node.settings if each.key == "kind"), None)
        kind = given.value if given else node.name
        if isinstance(kind, str) and kind in kinds:
            return {**common, **kinds[kind]}
        supported = f"the kinds are {', '.join(kinds)}"
        if given is None:
            if findings.is_whole(node.at):
                fault = f"has no 'kind', and its name is not a supported one; {supported}"
                findings.error(node.at, f"{_title(node)} {fault}")
        elif self._has_shape(given, common["kind"]):
            hint = findings.suggester.suggest(str(kind), kinds) or f"; {supported}"
            at = findings.word_after(given.at, str(kind))
            findings.error(at, f"the {node.kind} kind '{kind}' is not supported{hint}")
        return None

    def _settings(self, node: Declaration, keys: Mapping[str, Key]) -> None:
        findings = self._findings
        findings.repeats(((f"'{each.key}'", each.at) for each in node.settings), "set")
        for setting in node.settings:
            if setting.key not in keys:
                findings.unknown(setting.at, f"{node.kind} key", setting.key, keys)
            elif self._has_shape(setting, keys[setting.key]):
                self._words(setting, keys[setting.key])
                self._meaning(setting)
        given = {each.key: each.at for each in node.settings}
        if node.kind == "agent" and "description" in given and "instructions" in given:
            findings.warn(given["description"], "'description' has no effect beside 'instructions'")
        if node.kind == "trigger" and "run" in given and "agent" in given:
            at = max(given["run"], given["agent"], key=lambda at: at.line)
            findings.error(at, "a trigger takes 'run' or 'agent', but not both")
        # A key that is unknown or could not be read is most likely the one that is missing.
        if given.keys() <= keys.keys() and findings.is_whole(node.at):
            for name, key in keys.items():
                if key.required and name not in given:
                    findings.error(node.at, f"{_title(node)} needs '{name}'")
            if node.kind == "trigger" and "run" not in given and "agent" not in given:
                findings.error(node.at, f"{_title(node)} needs 'run JOURNEY' or 'agent NAME'")

    def _has_shape(self, setting: tree.Setting, key: Key) -> bool:
        if not (fits := key.fits(setting.value)):
            self._findings.error(setting.at, f"'{setting.key}' must be {key.shape}")
        return fits

    def _words(self, setting: tree.Setting, key: Key) -> None:
        findings = self._findings
        words = setting.value if isinstance(setting.value, list) else [setting.value]
        if key.names == "operation":
            self._callees.check_listed(words, setting.at, findings)
            return
        for word in words:
            if key.words and word.lower() not in key.words:
                what = setting.key.removesuffix("s")
                findings.unknown(findings.word_after(setting.at, word), what, word, key.words)
            elif key.names and word not in self._names[key.names]:
                hint = findings.suggester.suggest(word, self._names[key.names])
                if word in self._callees.flows:
                    hint = f"; a flow has that name: declare it with '{key.names}'"
                at = findings.word_after(setting.at, word)
                findings.error(at, f"unknown {key.names} '{word}'{hint}")

    def _meaning(self, setting: tree.Setting) -> None:
        match setting.key, setting.value:
            case "view" | "profile", _:
                self._findings.warn(setting.at, f"'{setting.key}' has no effect here")
            case "thinking", _:
                self._findings.warn(setting.at, "'thinking' has no effect here; set 'effort'")
            case "tools", list(names):
                for name in names:
                    op = self._callees.composites.get(name)
                    if op and not settings_of(op).get("expose"):
                        problem = f"'{name}' has no effect here until that op says 'expose true'"
                        self._findings.warn(self._findings.word_after(setting.at, name), problem)
            case "limits", dict(limits):
                for name, value in limits.items():
                    self._limit(setting.at, name, value)
            case "schedule", str(text) if (count := len(text.split())) not in (5, 6):
                self._findings.error(
                    self._findings.word_after(setting.at, text),
                    f"a schedule has five fields, or six with seconds first, not {count}",
                )

    def _limit(self, at: tree.Span, name: str, value: Json) -> None:
        findings = self._findings
        if name not in LIMITS:
            hint = f"; only {' and '.join(LIMITS)} are enforced"
            findings.warn(findings.word_after(at, name), f"limit '{name}' has no effect here{hint}")
        elif type(value) is not int or value < 0:
            message = f"limit '{name}' must be a whole Number of at least 0"
            findings.error(findings.word_after(at, name), message)


def _title(node: Declaration) -> str:
    return f"{node.kind} '{node.name}'" if node.name else f"'{node.kind}'"
