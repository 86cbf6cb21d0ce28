"""What the user has said about processes, the network and models, for the operations."""

from msgspec import Struct

from flux.models.prices import Price
from flux.system.base import Sandbox


class Settings(Struct, frozen=True):
    """`private_web` lists what may be private, and `web_secrets` each secret's hosts.

    `private_origin` may be private too: it is that of a URL which the user typed.
    """

    inherit: tuple[str, ...] = ()
    sandbox: Sandbox = Sandbox()
    always_sandbox: bool = False
    no_sandbox: bool = False
    private_web: tuple[str, ...] = ()
    private_origin: str | None = None
    web_secrets: dict[str, tuple[str, ...]] = {}
    prices: dict[str, Price] = {}
    windows: dict[str, int] = {}
    """Context windows in tokens, by model or by prefix."""
    output_limits: dict[str, int] = {}
    """The most tokens that one reply may have, by model or by prefix."""

    def grants_at(self, origin: str, host: str) -> tuple[str, ...]:
        """What may be private in a request to that origin."""
        return (*self.private_web, host) if origin == self.private_origin else self.private_web

    def confinement(self, *, unattended: bool) -> Sandbox | None:
        """The sandbox for a process, if it needs one. `unattended` means on the word of `--yes`."""
        confined = self.always_sandbox or (unattended and not self.no_sandbox)
        return self.sandbox if confined else None
