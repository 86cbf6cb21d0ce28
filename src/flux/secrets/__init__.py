"""Secrets: finding, registering and redacting them."""
