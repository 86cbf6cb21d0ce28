"""Model calls, and the `ai.*` operations."""
