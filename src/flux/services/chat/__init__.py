"""A conversation with the agent: all that the REPL and the TUI share."""
