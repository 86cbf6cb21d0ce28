# Writes a Markdown report of the lines that hold a marker, grouped by file.
#   flux flow run marker-report.flux --arg marker=deprecated --allow 'write(report.md)'
flow marker-report(marker: String)
  hits = grep(pattern: marker, literal: true)
  hits = filter(hits, where: "it.path != 'report.md'")
  each file in group_by(hits, path: "path") -> sections
    each hit in file.items -> lines
      text = trim(hit.text)
      "- line {hit.line}: {text}\n"
    "## {file.key}\n\n" + join(lines, sep: "")
  write(path: "report.md", content: join(sections))
  return { found: len(hits), files: len(sections) }
