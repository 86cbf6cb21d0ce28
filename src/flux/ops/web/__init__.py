"""The web operations, and `a2a.send`."""
