"""The `flux` command with a network that refuses all, before it resolves a name or connects."""

from typing import NoReturn
from unittest.mock import patch

from flux.exceptions import Denied
from flux.net.network import Network
from flux.surfaces.cli.main import main


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise Denied("a server that is being fuzzed has no network")


if __name__ == "__main__":
    # HTTP goes through the first, and every other client gets its address from the second.
    with patch.multiple(Network, request=_refuse, vetted=_refuse):
        main()
