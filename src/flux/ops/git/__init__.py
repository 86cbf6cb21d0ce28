"""The git operations."""
