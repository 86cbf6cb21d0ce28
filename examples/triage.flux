# Sorts tickets into queues. The model only picks a label, and the flow does the rest.
#   flux flow run triage.flux --arg folder=tickets -m mock
flow triage(folder: String)
  each path in glob(path: folder, pattern: "*.txt"), parallel: 4 -> tickets
    text = read(path)
    route ai.reason("What is this ticket about? {text}")
      case "bug"
        { path, queue: "engineering" }
      case "invoice"
        { path, queue: "finance" }
      default
        { path, queue: "support" }
  return tickets
