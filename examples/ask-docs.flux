# Answers a question from the pages that mention a topic, within a budget of characters.
#   flux flow run ask-docs.flux --arg topic=install --arg 'question=How do I start?' -m mock
flow ask-docs(topic: String, question: String)
  hits = grep(pattern: topic, glob: "*.md", literal: true)
  assert hits, "no page mentions {topic}"
  sources = map(top(count_by(hits, path: "path"), n: 3), path: "key")
  pages = read_many(sources)
  # Whole pages are best. If they are too long, the matching lines still go in.
  ctx reading
    purpose "Answer from the project's own pages."
    budget 20000
    include pages, hits
  return { answer: ai.reason(ask: question, ctx: reading), sources, dropped: reading.dropped }
