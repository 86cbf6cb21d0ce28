"""Forks a process for each socket that is sent to it, so that no run waits for imports.

It is started with an empty environment. When the server goes, however it does, so do all its runs.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from importlib import import_module

from flux.surfaces.docs.workbench.run_process import RunProcess

_USUALLY_NEEDED = ("flux.envelope.diffs", "flux.models.mock", "flux.ops.ai.ask", "flux.schemas")


def main() -> None:
    for module in _USUALLY_NEEDED:
        import_module(module)
    gc.freeze()  # A collection would have each child copy all that it was born with.
    server = socket.socket(fileno=sys.stdin.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps them.
    while sent := socket.recv_fds(server, 1, 1)[1]:
        with socket.socket(fileno=sent[0]) as line:
            if os.fork() == 0:
                try:
                    server.close()
                    line.setblocking(True)
                    RunProcess(line).main()
                except ConnectionError:  # It was cancelled before it began.
                    pass
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
