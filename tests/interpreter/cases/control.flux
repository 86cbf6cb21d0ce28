op log(text: String)
  append(path: "log", content: text)

op greet(name: String, end?: String) -> String
  description "Says hello"
  risk "low"
  effects [read]
  "hello {name}" + coalesce([end], default: "")

op limited()
  limits { dispatches: 1 }
  now()
  now()

flow route-trims-its-subject
  route " b\n"  #=> "B"
    case "a"
      "A"
    case "b"
      "B"

flow route-tells-the-model-its-labels
  route ai.reason("Is this about billing?")  #=> "pay"
    case "outage"
      "page"
    case "billing"
      "pay"

flow fallback-takes-the-first-result-that-is-not-empty
  fallback -> r
    branch
      read("missing")
    branch
      glob("*.rs")
    branch
      false
    branch
      log("never")
  [r, path_exists("log")]  #=> [false, false]

flow fallback-else-the-first-empty-success
  fallback  #=> []
    branch
      glob("*.rs")
    branch
      ""

flow fallback-else-the-last-error
  fallback
    branch
      read("first")
    branch
      read("last")  #! last

flow loop-until
  n = 0
  loop for 1m, every: 1ms, until: n == 3 -> r
    n = n + 1
  r  #=> 3

flow loop-reaching-its-deadline-is-no-error
  loop for 20 every 5  #=> "again"
    "again"

flow seq
  seq -> r
    x = 1
    x + 1
  [x, r]  #=> [1, 2]

flow pipe
  pipe -> r
    read("a.txt")
    upper()
    write(path: "copy")
  [r, read("copy")]  #=> ["wrote 8 bytes to copy", "ONE\nTWO\n"]

flow parallel-binds-its-arms-and-nothing-else
  parallel
    branch text
      x = 1
      read("a.txt")
    branch $files
      glob("*.md")
  [peek x, text, files]  #=> [null, "one\ntwo\n", ["docs/b.md"]]

flow parallel-lets-the-others-finish-and-raises-the-first-error
  try
    parallel
      branch slow
        glob("*")
        assert false, "first"
      branch quick
        assert false, "second"
      branch other
        glob("*")
        log("done")
  catch err
    [err, read("log")]  #=> ["first", "done"]

flow each-in-parallel-keeps-the-order
  each n in [3, 1, 2], parallel: 2 -> flat r
    repeat n
      glob("*")
    [n]
  r  #=> [3, 1, 2]

flow race-cancels-the-losers
  race 1m -> r
    branch slow
      scope
        debounce "slow", wait: 1m
          log("slow")
      finally
        log("tidied")
    branch broken
      read("missing")
    branch quick
      kept = read("a.txt")
  [r == kept, read("log")]  #=> [true, "tidied"]

flow race-where-all-fail
  race 1m  #! all branches of the race failed: a: one; b: two
    branch a
      assert false, "one"
    branch b
      assert false, "two"

flow race-that-times-out
  race 5ms  #! the race timed out after 5ms
    branch a
      debounce "a", wait: 1m
        1

flow verify
  verify read("a.txt") contains "two"
  verify { n: 1 } contains "n": "no n"
  verify "abc" contains "z": "no z"  #! no z

flow try-without-catch-drops-the-error
  try
    read("missing")
  "went on"  #=> "went on"

flow retry-until-it-works
  n = 0
  retry 3, backoff: exponential, delay: 1ms -> r
    n = n + 1
    assert n == 3
    n
  r  #=> 3

flow retry-gives-up
  n = 0
  retry 2 backoff linear delay 1
    n = n + 1
    assert false, "attempt {n}"  #! attempt 2

flow retry-never-repeats-a-denial-a-type-error-or-a-spent-budget
  n = 0
  each which in [0, 1, 2]
    try
      retry 3, delay: 1ms
        n = n + 1
        match which
          case 0
            read("../outside")
          case 1
            x: Number = parse("[]", as: "json")
          default
            budget 0
              now()
  n  #=> 3

flow timeout-stops-even-pure-work-and-leaves-no-binds
  n = 0
  try
    timeout 10ms
      repeat 10000000
        repeat 10000000
          n = n + 1
  catch err
    [err, n]  #=> ["timed out after 10ms", 0]

flow timeout-that-is-met
  timeout 1m -> r
    x = 1
    return x + 1  #=> 2

flow budget-is-exact-across-arms
  try
    budget 5
      each n in [1, 2, 3, 4], parallel: 4
        append(path: "log", content: "x")
        append(path: "log", content: "x")
  catch err
    [err, read("log")]  #=> ["the budget of 5 calls is spent", "xxxxx"]

flow with-tools-holds-inside-other-flows
  try
    with_tools ["flow_run", "glob"]
      with_tools ["flow_run", "glob", "now"]
        flow_run("throttle")
  catch err
    err  #=> "now is not among the tools allowed here"

flow confirm
  confirm "Go on?", risk: destructive
    log("yes")
  confirm "And again?" risk low
  read("log")  #=> "yes"

flow throttle
  repeat 3
    throttle "api", max: 2, per: 1h
      now()  #! throttle 'api' allows 2 calls

flow debounce-runs-only-the-last-arrival
  each n in [1, 2, 3], parallel: 3 -> r
    debounce "save", wait: 5ms
      n
  r  #=> [null, null, 3]

flow memo
  memo a = read("a.txt")
  write(path: "a.txt", content: "new")
  memo b: String = read(path: "a.txt")
  [a == b, read("a.txt")]  #=> [true, "new"]

flow once-across-arms
  each n in [1, 2, 3], parallel: 3 -> r
    once "setup"
      glob("*")
      log("x")
      n
  [r, read("log")]  #=> [[1, 1, 1], "x"]

flow once-that-failed-runs-again
  retry 2, delay: 1ms -> r
    once "setup"
      log("x")
      assert read("log") == "xx"
  r  #=> true

flow finally-runs-on-success-and-return
  repeat 2
    scope file = "log"
      when path_exists(file)
        return read(file)  #=> "x"
    finally
      log("x")

flow finally-never-hides-the-bodys-error
  scope
    assert false, "the body"  #! the body
  finally
    assert false, "the clean-up"

flow finally-is-skipped-when-the-acquire-fails
  try
    scope x = read("missing")
      x
    finally
      log("x")
  path_exists("log")  #=> false

flow saga-undoes-last-first-despite-errors
  try
    saga
      step
        log("a")
      undo
        log("A")
      step
        log("b")
      undo
        log("B")
        assert false, "undo"
      step
        assert false, "step"
      undo
        log("C")
  catch err
    [err, read("log")]  #=> ["step", "abBA"]

flow saga-undoes-nothing-on-return
  saga
    step
      log("a")
    undo
      assert false
    step
      return read("log")  #=> "a"

flow context-packs
  a = "12345"
  b = "1234567890"
  c = "123"
  d = "x"
  ctx pack
    purpose "sizes"
    budget 9
    include a, b, c, d
    exclude d
  first = pack
  pack += d
  [keys(first.members), first.dropped, keys(pack.members)]  #=> [["a", "c"], ["b"], ["a", "c", "d"]]

flow composite-ops
  [greet("you"), greet(name: "me", end: "!")]  #=> ["hello you", "hello me!"]

flow a-composites-limits-hold
  try
    limited()
  catch err
    err  #=> "the budget of 1 call is spent"

flow flow-run-by-name-and-by-path
  write(path: ".flux/flows/twice.flux", content: "flow twice(n: Number)\n  n * 2\n")
  [
    flow_list(),
    flow_run(name: "twice", inputs: { n: 2 }),
    flow_run(path: ".flux/flows/twice.flux", inputs: { n: 3 }),
    flow_run("seq"),
  ]  #=> [[{"name": "twice", "scope": "project"}], 4, 6, [1, 2]]

flow flows-nest-sixteen-deep
  flow_run("flows-nest-sixteen-deep")  #! 16 deep at most
