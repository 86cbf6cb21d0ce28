# Sets VERSION and adds to CHANGES.md. If the second fails, the first is undone.
# It parks to ask what changed, and the answer may come days later.
#   flux flow run release.flux --arg version=1.1.0
#   flux resume last --value '"Faster start-up"' --yes
flow release(version: String)
  assert regex_match(version, pattern: "^\\d+\\.\\d+\\.\\d+$"), "{version} is not like 1.2.3"
  await summary: String = "What changed in {version}?"
  before = read("VERSION")
  saga
    step
      write(path: "VERSION", content: "{version}\n")
    undo
      write(path: "VERSION", content: before)
    step
      append(path: "CHANGES.md", content: "- {version}: {summary}\n")
  return { from: trim(before), to: version }
