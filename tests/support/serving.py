"""A command that serves, in a process of its own."""

import re
import subprocess
import time
from contextlib import contextmanager

import httpx2

from flux.journal.served_store import BLOCKED
from tests.support import forking


def until(condition):
    while not (result := condition()):
        time.sleep(0.02)
    return result


@contextmanager
def started(project, *command, ready=r"http://[\d.:]+"):
    """Gives the process once its stderr shows `ready`, with `http`, a client for that address."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = forking.start(map(str, command), project.root, project.env, **pipes)
    try:
        said = ""
        while not (found := re.search(ready, said)):
            said += (line := process.stderr.readline())
            assert line, said
        process.url = found[0]
        with httpx2.Client(base_url=found[0], trust_env=False, timeout=60) as process.http:
            yield process
    finally:
        process.kill()
        said = process.communicate()[1]
        assert "Traceback" not in said and BLOCKED not in said, said
