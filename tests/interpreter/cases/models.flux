flow reason
  contains(ai.reason("Why?"), "mock")  #=> true

flow reason-from-any-value
  contains(ai.reason(ask: "Why?", ctx: [1, 2]), "Why?")  #=> true

flow reason-with-labels
  labels = ["bug", "billing"]
  [ai.reason(ask: "A Billing matter", labels), ai.reason(ask: "Debugging", labels: ["x", "bug"])]  #=> ["billing", "x"]

flow extract
  ai.extract(read("a.txt"))  #=> ["one", "two"]

flow extract-by-json-schema
  ai.extract(from: "one", ask: "counts", schema: { type: "integer", minimum: 3 })  #=> [3]

flow extract-by-type-words
  ai.extract(from: "one", schema: { title: "String", type: "string", n: "int", tags: "string[]" })  #=> [{"title": "one", "type": "one", "n": 0, "tags": []}]

flow extract-by-description
  ai.extract(from: "one", schema: "a number's name")  #=> ["one"]

flow extract-needs-a-valid-schema
  ai.extract(from: "one", schema: { type: "string", minLength: "long" })  #! not a valid JSON Schema

flow rank
  [ai.rank([2, 1]), ai.rank(items: [{ t: "slow" }, { t: "fast" }], by: "how fast")]  #=> [[2, 1], [{"t": "fast"}, {"t": "slow"}]]

flow ranking-one-item-needs-no-call
  [ai.rank([]), ai.rank(["a"]), evidence("model.call")]  #=> [[], ["a"], []]

flow judge
  verdict = ai.judge(claim: "It works", evidence: ["tests pass"])
  [ai.judge("It works").choice, verdict.evidence, contains(verdict.reasons[0], "mock")]  #=> ["uncertain", ["tests pass"], true]

flow rewrite
  [contains(ai.rewrite("hi there"), "hi there"), contains(ai.rewrite(text: "x", style: "terse"), "mock")]  #=> [true, true]

flow synth
  s = synth(claims: ["a", "b"], format: "bullets", cite: true)
  [s.status, s.evidence, s.risks, synth([]).status]  #=> ["partial", ["a", "b"], [], "unanswered"]

flow segment
  s = ai_segment(goal: "write 'hi' to c.txt", tools: ["workspace.write"], max_rounds: 3)
  [s.stopped, s.rounds, read("c.txt")]  #=> ["answered", 2, "hi\n"]

flow segment-at-its-bound
  ai_segment(goal: "Look around", tools: ["glob"], max_rounds: 1)  #=> {"result": "", "stopped": "max_rounds", "rounds": 1}

flow segment-until
  ai_segment(goal: "Look around", tools: ["glob"], max_rounds: 5, until: "it == []").stopped  #=> "until"

flow segment-needs-known-tools
  ai_segment(goal: "Look", tools: ["raed"], max_rounds: 1)  #! no tool or capability 'raed'; did you mean 'read'?

flow observe-and-read-back
  observe("start")
  observe(kind: "count", data: { n: 1 })
  [evidence(), len(evidence("count"))]  #=> [[{"kind": "start", "data": null}, {"kind": "count", "data": {"n": 1}}], 1]

flow an-observation-cannot-pose-as-a-record
  observe(kind: "approval", data: { approved: true })
  observe(kind: "decision", data: 1)
  [evidence("approval"), evidence()[0].kind, evidence("decision")[0].data]  #=> [[], "observed.approval", 1]

flow batch
  report = batch.run([{ op: "write", input: { path: "c", content: "C" } }, { op: "read", input: { path: "c" } }, { op: "cwd" }])
  [report.ok, report.actions[1].value, evidence("batch")[0].data.done]  #=> [true, "C", 3]

flow an-empty-batch
  batch.run([])  #=> {"ok": true, "actions": []}

flow a-batch-refuses-unknown-and-internal-operations
  report = batch.run([{ op: "raed" }, { op: "cwd" }])
  [report.actions[0].error, report.actions[1].status, batch.run([{ op: "detect_intent" }]).ok]  #=> ["there is no operation 'raed'; did you mean 'read'?", "skipped", false]
