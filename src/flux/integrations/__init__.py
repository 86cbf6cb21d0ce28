"""Clients of other services: MCP servers, Exchange and Slack."""
