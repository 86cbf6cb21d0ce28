"""What a kind of command is given beyond what every command is."""

from msgspec import Struct


class Profile(Struct, frozen=True):
    """Paths are absolute. `env` counts outside the sandbox too.

    In the sandbox, `readable` uncovers what would be hidden, `writable` opens what would be
    read-only or hidden, and `frozen` is then made read-only again.
    """

    env: dict[str, str] = {}
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    network: bool = False
