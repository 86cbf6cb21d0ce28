"""The undo of a run's file changes."""
