# Replaces a text in every file under a folder, as one batch with one approval.
#   flux flow run replace-text.flux --arg folder=src --arg old=greet --arg new=welcome --yes
flow replace-text(folder: String, old: String, new: String)
  paths = dedupe(map(grep(pattern: old, path: folder, literal: true), path: "path"))
  each path in paths -> actions
    { op: "edit", input: { path, old_string: old, new_string: new, replace_all: true } }
  report = batch.run(actions)
  assert report.ok, "not every file was changed: {report.actions}"
  return paths
