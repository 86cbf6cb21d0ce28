"""The `flux` command."""

import time

LAUNCHED_MS = time.time_ns() // 1_000_000
"""When the person gave this command, as nearly as it can tell."""
