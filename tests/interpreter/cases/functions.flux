flow len-counts-characters
  [len("né😀"), len([1, 2]), len({ a: 1 })]  #=> [3, 2, 1]

flow first-and-last
  [first([1, 2]), last([1, 2]), first([]), last([])]  #=> [1, 2, null, null]

flow top-and-skip
  [top([1, 2, 3], n: 2), top([1], 5), skip([1, 2, 3], 2), skip([1], 5)]  #=> [[1, 2], [1], [3], []]

flow top-of-a-negative
  top([1], -1)  #! must be 0 or more

flow reverse-a-list
  reverse([1, [2, 3]])  #=> [[2, 3], 1]

flow merge-lists
  merge([[1], [], [[2]]])  #=> [1, [2]]

flow merge-takes-only-lists
  merge([[1], 2])  #! item 1 is the Number 2

flow flatten-one-level
  flatten([1, [2, [3]]])  #=> [1, 2, [3]]

flow flatten-to-a-depth
  [flatten([[1, [2]]], depth: 1000000000), flatten([[1]], 0)]  #=> [[1, 2], [[1]]]

flow dedupe-as-json
  dedupe([1, true, "1", 1.0, [1], [true], { a: 1, b: 2 }, { b: 2, a: 1 }])
  #=> [1, true, "1", [1], [true], {"a": 1, "b": 2}]

flow dedupe-by
  dedupe([{ k: 1, n: 1 }, { k: 1, n: 2 }], by: "k")  #=> [{"k": 1, "n": 1}]

flow sort-mixed
  sort(["b", null, 10, true, "a", 9.5, [2], [1, 0]])
  #=> [9.5, 10, "a", "b", true, [1, 0], [2], null]

flow sort-is-stable
  sort([[], [1, "b"], [2, "c"], [1, "a"]], by: "0?", order: "desc")
  #=> [[2, "c"], [1, "b"], [1, "a"], []]

flow map-path-and-expr
  [map([{ a: { b: 1 } }, {}], path: "a.b?"), map([1], expr: "it + n", vars: { n: 2 })]
  #=> [[1, null], [3]]

flow filter-where
  filter([1, 2, 3], where: "it > n", vars: { n: 1 })  #=> [2, 3]

flow filter-by-equals
  filter([{ k: 1 }, { k: true }], by: "k", equals: 1)  #=> [{"k": 1}]

flow compare-lists
  compare([1, 2], [2, true])  #=> {"added": [true], "removed": [1], "common": [2]}

flow sum-numbers
  [sum([]), sum([0.5, 1.5]), sum([{ n: 1 }, { n: 2 }], path: "n")]  #=> [0, 2, 3]

flow sum-takes-no-bool
  sum([1, true])  #! item 1 is the Bool true

flow sum-overflows
  sum([1e308, 1e308, 0.5])  #! too large

flow any-item
  [any([]), any([0, "x"]), any([1, 2], where: "it > n", vars: { n: 2 })]  #=> [false, true, false]

flow all-items
  [all([]), all([1, "false"]), all([1, 2], where: "it > n", vars: { n: 0 })]
  #=> [true, false, true]

flow has-a-value
  [has([1, [2]], [2]), has([1], true)]  #=> [true, false]

flow count-by-path
  count_by([["b"], [true], ["a"], [1], ["b"]], "0")
  #=> [{"key": "b", "count": 2}, {"key": 1, "count": 1}, {"key": "a", "count": 1}, {"key": true, "count": 1}]

flow group-by-path
  group_by([[true], [1], [true]], "0")
  #=> [{"key": true, "items": [[true], [true]]}, {"key": 1, "items": [[1]]}]

flow pick-fields
  [pick({ a: 1, b: 2 }, ["a", "z"]), pick([{ a: 1, b: 2 }], "b")]  #=> [{"a": 1}, [{"b": 2}]]

flow omit-fields
  [omit({ a: 1, b: 2 }, ["a"]), omit([{ a: 1 }], keys: ["a"])]  #=> [{"b": 2}, [{}]]

flow pick-takes-names
  pick({ a: 1 }, [["a"]])  #! key 0 is the List

flow merge-objects
  merge_obj([{ a: 1, b: 1 }, { b: 2 }])  #=> {"a": 1, "b": 2}

flow keys-and-values
  [keys({ b: 1, a: 2 }), values({ b: 1, a: 2 }), keys({ item: { x: 1 } })]
  #=> [["a", "b"], [2, 1], ["x"]]

flow coalesce-values
  [coalesce([null, "", 0]), coalesce([""], default: "d"), coalesce([])]  #=> [0, "d", null]

flow join-items
  [join(["a", 1, null]), join([[1], "b"], sep: ", ")]  #=> ["a\n1\nnull", "[1], b"]

flow split-text
  [split("a\nb"), split("a , b,", sep: ",", trim: true), split("né", ""), split("")]
  #=> [["a", "b"], ["a", "b", ""], ["n", "é"], []]

flow case-and-trim
  [lower("ÉA"), upper("éa"), trim(" a b\n")]  #=> ["éa", "ÉA", "a b"]

flow replace-literally
  replace("a.b.c", from: ".", to: "$1")  #=> "a$1b$1c"

flow repeat-text
  [repeat("ab", 2), repeat("", 1000000000000000000000000)]  #=> ["abab", ""]

flow contains-text
  [contains("abc", "bc"), contains("abc", sub: "B")]  #=> [true, false]

flow concat-text-or-lists
  [concat("a", 1, [2]), concat([1], [[2]])]  #=> ["a1[2]", [1, [2]]]

flow regex-matches-anywhere
  [regex_match("ab1", "\\d"), regex_match("ab1", "^\\d")]  #=> [true, false]

flow regex-is-re2
  regex_match("a", "(?=" + "a)")  #! is not a valid RE2 pattern

flow regex-extract-first
  [regex_extract("é v12", "v(\\d+)"), regex_extract("x", "y")]  #=> ["v12", null]

flow regex-extract-group
  [regex_extract("v1", "v(.)", group: 1), regex_extract("v1", "v(?P<n>.)", "n")]  #=> ["1", "1"]

flow regex-extract-all
  [regex_extract("a1 é2", "\\d", all: true), regex_extract("x", "y", all: true)]
  #=> [["1", "2"], []]

flow regex-extract-group-that-took-no-part
  [regex_extract("ab", "(?P<n>a)|b", "n", all: true), regex_extract("éb", "(é)|b", 1, all: true)]
  #=> [["a", null], ["é", null]]

flow regex-extract-empty-matches
  regex_extract("ab", "$", all: true)  #=> [""]

flow regex-extract-unknown-group
  regex_extract("a", "(b)", group: 2)  #! no group 2

flow html-as-markdown
  html_to_markdown("<title>T</title><h1>A</h1><script>x</script><a href='/u'>b</a>")
  #=> "# A\n\n[b](/u)"

flow html-lists
  html_to_markdown("<ol start=3><li>a<ul><li>b<li>c</ul><li>d</ol>")
  #=> "3. a\n   - b\n   - c\n4. d"

flow cite-claims
  cite(["a", { text: "b\nc", source: "x.md", span: "L2" }, { text: "d", sources: [1, 2] }])
  #=> "- a\n- b c (x.md, L2)\n- d (1, 2)"

flow cite-takes-claims
  cite([{ source: "x.md" }])  #! a claim must be

flow round-half-away-from-zero
  [round(2.5), round(-0.5), round(2.675, n: 2), round(1250, -2), round(-0.4)]
  #=> [3, -1, 2.68, 1300, 0]

flow round-keeps-integers-exact
  round(100000000000000000001, 2)  #=> 100000000000000000001

flow abs-of-a-number
  [abs(-2), abs(1.5)]  #=> [2, 1.5]

flow min-and-max
  [min(2, 1.5), max([1, 3]), max("a", "b"), min(4), min([])]  #=> [1.5, 3, "b", 4, null]

flow max-of-mixed-types
  max(1, "2")  #! item 1 is the String "2"

flow html-tables
  html_to_markdown("<table><thead><tr><th>a<th>b<tbody><tr><td>1<br>2<td>3</table>c<br/>d")
  #=> "| a | b |\n| --- | --- |\n| 1 2 | 3 |\n\nc  \nd"
