import random
import re
from itertools import count
from pathlib import Path
from textwrap import dedent, indent

import pytest

from flux.exceptions import UserError
from flux.lang.diagnostics import InvalidProgram
from flux.lang.formatting import format_source
from flux.lang.parser import parse
from flux.lang.signature import Signature, Slot

ROOT = Path(__file__).parents[2]
OPERATIONS = {
    "read": Signature("read", (Slot("path", frozenset({"string"})),)),
    "send": Signature("send", (Slot("body", frozenset({"object"})),)),
}


def formatted(source):
    text = format_source(source, "test.flux", OPERATIONS)
    assert format_source(text, "test.flux", OPERATIONS) == text, source
    return text


def flow(body):
    return f"flow f\n{indent(body, '  ')}\n"


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("$x:list<string> =[ 1,2, ]", "x: List<String> = [1, 2]"),
        ("x={'a':$b,$c,\"d-e\":{}}", 'x = { a: b, c, "d-e": {} }'),
        ("x = ((a+b))*(c*d)-(e/f)+(-g).h+(- 1)", "x = (a + b) * (c * d) - e / f + (-g).h + -1"),
        ("do web.fetch $u, n: 1", "web.fetch(u, n: 1)"),
        ("x = thing $custom id ($a)", "x = thing $custom id a"),
        ("do assert x", "(assert(x))"),
        ("read({ path })", "read(path: path)"),
        ("do read {path:'a'}", 'read(path: "a")'),
        ("send({ to: 1 })", "send({ to: 1 })"),
        ("unknown({ a: 1 })", "unknown({ a: 1 })"),
        ('read({ "a-b": 1 })', 'read({ "a-b": 1 })'),
        ("$step = $true\n$step\n$step.kind", "step = $true\n$step\nstep.kind"),
        ("verify $peek contains $a:'m'", 'verify $peek contains a: "m"'),
        ('x = @json {"kind":"lit",  "value":1}', 'x = @json {"kind":"lit",  "value":1}'),
        ("retry 3 -> $r delay 60000\n    a()", "retry 3, delay: 1m -> r\n  a()"),
        (
            "loop for 1500 every 7200s\n until c\n a()",
            "loop for 1500ms, every: 2h, until: c\n  a()",
        ),
        ("x = (a && # why\n b)", "# why\nx = a && b"),
        ("read({ # a\n path: 1 # b\n # c\n}) # d", "read(  # a\n  path: 1,  # b\n  # c\n)  # d"),
        (f"f('{'a' * 92}')", f'f("{"a" * 92}")'),
        (f"f([1], '{'a' * 89}')", f'f(\n  [1],\n  "{"a" * 89}",\n)'),
    ],
)
def test_each_spelling_has_its_canonical_form(written, canonical):
    assert formatted(flow(written)) == flow(canonical)


def test_comments_and_single_blank_lines_stay_where_they_were():
    canonical = dedent("""\
        # head

        # about f
        flow f  # beside
          when a
            b()
            # end of when

          # above else
          else  # beside else
            # only this
          match a
            # above case
            case 1  # one
              c()
          # end of f

        # about g
        op g(
          a: Any,  # first
        )
          g2()

        # foot
        """)
    wide = re.sub(r"(?m)^ +", lambda margin: margin[0] * 2, canonical)
    assert formatted("\ufeff" + wide.replace("\n\n", "\n\n\n").replace("\n", " \r\n")) == canonical


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("", ""),
        ("\n  # a\n\n\n# b", "# a\n\n# b\n"),
        ("flow a\ngoal 'g'\n    x\nflow b", 'flow a\n  goal "g"\n  x\n\nflow b\n'),
        ('flow a\n    f( """ x \n\n      # y""" )', 'flow a\n  f(""" x \n\n      # y""")\n'),
        ("op g(a: Any)\nflow f\n g({a})", "op g(a: Any)\n\nflow f\n  g(a: a)\n"),
    ],
)
def test_whole_files(written, canonical):
    assert formatted(written) == canonical


def test_a_syntax_error_is_reported_with_its_place():
    with pytest.raises(InvalidProgram, match=r"test\.flux:2:"):
        formatted(flow("x = )"))


def test_the_deepest_program_is_formatted_and_one_that_would_be_too_deep_is_refused():
    assert formatted(flow("f( " * 100 + ")" * 100)).count("f(") == 100
    with pytest.raises(UserError, match=r"cannot format test\.flux.*nesting"):
        formatted(flow("do f " + "-" * 99 + "-1"))


@pytest.mark.parametrize(
    "file",
    [*ROOT.glob("src/flux/loop/*.flux"), *ROOT.glob("examples/*.flux")],
    ids=lambda f: f.name,
)
def test_shipped_flows_are_canonical(file):
    assert formatted(file.read_text()) == file.read_text()


# In a template, E is an expression, S a symbol, D a duration and B a block; `~` is optional space,
# and `^` is a place inside brackets, where a line may break.
ATOMS = (
    *("S", "S", "1", "2.50", "-3", "true", "null", "$null", "'a'", '"#{a}\\n"', "peek S"),
    *('"""a\n  # b """', '"' + "long " * 9 + '"', '@json {"kind": "var", "name": "a"}', "[^]"),
)
EXPRESSIONS = (
    *("(^E^)", "(E)~+~(E)", "(^E ^* E^)", "E - E", "E && E || E == E", "!~(E)", "-(!E)"),
    *("(E).f?", "(E).0", "S~[^E^]", "[^E^,^E^,^]", "{^k^:^E^,^S^,^'a-b':E^}", "f(^)"),
    *("a.b-c(^E^,^n:^E^)", "other(^{^path:E^}^)", "(thing file path (E))"),
    'thing custom "k" key "v"',
)
STATEMENTS = (
    *("S~=~E", "S~:~list<any> = E", "(E)", "$step", "return E", "return", "do a.b S~,~n: E"),
    *("S = do f", "@effect(~net~,'a')\nS = f(E)", "memo S = do f S", "S += S~,S", "goal 'g'"),
    *("assert 1 + E~,~E", "verify 1 + E contains E~:~E", "checkpoint 'c'", "confirm 'm' risk high"),
    *("await S = 'e' when E", "await 'e'~,~when:~E", "pipe -> S\n\tf(E)\n\tdo g"),
    '@json {"kind":"bind","name":"a","value":{"kind":"lit","value":1}}',
    "ctx S\n\tinclude S,S\n\tbudget 9\n\tpurpose E\n\texclude S\n\tinclude S",
)
BLOCKS = (
    *("when E\nB\nelse\nB", "unless E\nB", "try\nB\ncatch S\nB", "seq~->~S\nB", "once 'l'\nB"),
    *("match E\n\tdefault\n\tcase [^-1^,{a:^2}]\n\tB", "route E\n\tcase 'a'\n\tB\n\tdefault\n\tB"),
    *("fallback -> S\n\tbranch\n\tB", "parallel\n\tbranch S\n\tB", "race D\n\tbranch S\n\tB"),
    *("repeat 3 -> S\n\tuntil E\nB", "repeat 3,until:E\nB", "loop for D every D\nB"),
    *("each S in E, parallel 2 -> flat S\nB", "retry 3 backoff linear delay D -> S\nB"),
    *("timeout D\nB", "budget 2\nB", "with_tools [^'a'^,^b.c^]\nB", "debounce 'n' wait D\nB"),
    *(
        "throttle 'n' per D max 2\nB",
        "scope S = E\nB\nfinally\nB",
        "saga\n\tstep\n\tB\n\tundo\n\tB",
    ),
)
DECLARATIONS = (
    *("flow a-b(^S:^string^,^b?:Any^)~->~bool\nB", "flow a\ngoal 'g'\nB", "agent_loop a\nB"),
    *("op a.b()\n\trisk 'low'\n\teffects [^read^]\nB", "journey j\n\tagent a\n\tflow\n\tB"),
    *("permissions", "permissions\n\tallow [^a.b^,^'c'^]", "agent a\n\tmodel  m-1"),
    *("channel c\n\tcredentials {^k:^secret 'K'^}", "trigger t\n\ton 'x'", "datasource d"),
)


class Writer:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count()
        self.step = " " * self.random.choice((2, 3, 4))

    def program(self):
        templates = self.random.choices(DECLARATIONS, k=3)
        return "".join(self.lines(template, 0) for template in templates)

    def comment(self):
        return f"# {next(self.numbers)} ('"

    def lines(self, template, depth):
        pick, text = self.random.choice, ""
        for line in template.split("\n"):
            level = depth + line.count("\t")
            if line.strip() == "B":
                for _ in range(pick((1, 2))):
                    kinds = pick((STATEMENTS, BLOCKS)) if level < 4 else STATEMENTS
                    text += self.lines(pick(kinds), level + 1)
                continue
            text += pick(("", "", "", "\n\n", f"{' ' * pick(range(12))}{self.comment()}\n"))
            text += self.step * level + self.fill(line.strip(), 0)
            text += pick(("\n", "\n", "  \n", f" {self.comment()}\n"))
        return text

    def fill(self, template, depth):
        pick = self.random.choice

        def hole(found):
            if found[0] == "E":
                kinds = pick((ATOMS, EXPRESSIONS)) if depth < 3 else ATOMS
                return self.fill(pick(kinds), depth + 1)
            breaks = ("\n", f" {self.comment()}\n ", f"\n{self.comment()}\n")
            choices = {
                "S": ("a", "$a", "$b", "$budget", "$until", "$thing", "$do", "$flat"),
                "D": ("0", "250", "60000ms", "90s", "120m"),
                "~": ("", " ", "  "),
                "^": ("", " ") * 8 + breaks,
            }
            return pick(choices[found[0]])

        return re.sub(r"\b[ESD]\b|[~^]", hole, template)


def shape(source):
    program, problems = parse(source)
    assert not problems, source
    declarations = re.sub(r"at=Span\(.*?\)", "", repr(program.declarations))
    return declarations, sorted(comment.text for comment in program.comments)


@pytest.mark.parametrize("seed", range(200))
def test_formatting_is_stable_and_keeps_the_tree_and_the_comments(seed):
    source = Writer(seed).program()
    assert shape(formatted(source)) == shape(source)
