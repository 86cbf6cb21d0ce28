"""Plugins: the tools of MCP servers, as operations."""
