"""The name of a `.mcp.json` server as a plugin, by which settings and roles both know it."""

import re


def plugin_name(server: str) -> str:
    """The prefix keeps a server such as `git` apart from built-in names and the user's plugins."""
    return ("mcp_" + re.sub("[^a-z0-9]+", "_", server.lower()).strip("_"))[:32]
