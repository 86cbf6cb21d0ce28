"""The append-only record of every session, and the stores that keep it."""
