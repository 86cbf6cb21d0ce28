"""The agent loop: its stages, and the flows that put them in order."""
