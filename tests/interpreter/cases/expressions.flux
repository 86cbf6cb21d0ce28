flow numbers-stay-exact
  [6 / 2, 7 / 2, 2 + 3 * 4, (2 + 3) * 4, -1 - 1, 9007199254740993 + 0]  #=> [3, 3.5, 14, 20, -2, 9007199254740993]

flow dividing-by-zero
  1 / (1 - 1)  #! by zero

flow true-never-equals-one
  [true == 1, [true] != [1], "a" + 1, "a" < "b", 2 >= 2]  #=> [false, true, "a1", true, true]

flow what-is-false
  each v in [null, false, 0, "", "false", "0", [], {}, "no"] -> truths
    !!v
  truths  #=> [false, false, false, false, false, false, false, false, true]

flow strings
  name = "you"
  a = { b: [1] }
  ['a\n', """x\n{name}""", fmt("hi {name}"), "{a.b} {{name}} {{x}} {\"k\": 1}"]  #=> ["a\n", "x\\nyou", "hi you", "[1] you {x} {\"k\": 1}"]

flow lists-and-objects
  name = 1
  {
    k: [name, 2,],
    "a-b": 2,
    name,
  }  #=> {"k": [1, 2], "a-b": 2, "name": 1}

flow access
  x = { f: [7], "content-type": "t", json: "{\"n\": 1}" }
  [x.f[0], x.f.0, x ["content-type"], x.none?, x.none == null, x.json.n]  #=> [7, 7, "t", null, true, 1]

flow a-missing-field-lists-what-is-there
  x = { here: 1 }
  x.there  #! here

flow parse
  [
    parse("12", as: "i64"),
    parse("1.5", as: "f64"),
    parse("1", as: "bool"),
    parse(1, as: "string"),
    parse([1], as: "json"),
    parse({ a: "b c", n: null }, as: "form"),
  ]  #=> [12, 1.5, true, "1", "[1]", "a=b+c"]

flow peek
  here = 1
  [peek here, peek nowhere]  #=> [1, null]

flow things
  [thing person name "Ada", thing custom "order" key "7"]  #=> [{"kind": "person", "selector": {"name": "Ada"}}, {"kind": "order", "selector": {"key": "7"}}]

flow json-nodes
  @json {"kind": "bind", "name": "a", "value": {"kind": "lit", "value": {"n": 2}}}
  n = @json {"kind": "jq", "path": ".n", "input": {"kind": "var", "name": "a"}}
  @json {"kind": "expr", "formula": "x * 3", "vars": {"x": {"kind": "var", "name": "n"}}}  #=> 6

flow keywords-are-contextual
  step = 1
  budget = 2
  $branch = step + budget
  branch  #=> 3
