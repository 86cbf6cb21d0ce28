"""The rules of Flux-Lang. Each reads from a cursor, and returns a node even after an error."""
