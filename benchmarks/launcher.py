"""Run a command, and write its wall time and peak memory to a file: launcher.py FILE COMMAND…

A process's peak resident size starts at that of the process that spawned it. This one imports
next to nothing, so it is smaller than any Python program that it measures.
"""

import os
import sys
import time

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def launch(report: str, *command: str) -> int:
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - started
    with open(report, "w") as file:
        print(seconds, usage.ru_maxrss * MAXRSS_UNIT_BYTES, file=file)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(launch(*sys.argv[1:]))
