"""Plugins: the tools of MCP servers, as operations."""

from flux.exceptions import RunError


class LoginRequired(RunError):
    """A server refused a request for want of an OAuth login."""
