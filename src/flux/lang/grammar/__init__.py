"""The parser's rules. Each reads from a cursor, and returns a node even after an error."""
