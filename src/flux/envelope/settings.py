"""The user's settings for processes, the network and models, as operations read them."""

from msgspec import Struct

from flux.models.prices import Price
from flux.system.commands import Sandbox


class Settings(Struct, frozen=True):
    inherit: tuple[str, ...] = ()
    """The environment variables that a process inherits."""
    sandbox: Sandbox = Sandbox()
    always_sandbox: bool = False
    no_sandbox: bool = False
    outside: tuple[str, ...] = ()
    """The commands that may run outside the sandbox, each by its leading words."""
    private_web: tuple[str, ...] = ()
    """The hosts that may have private addresses."""
    private_origin: str | None = None
    """The origin of a URL that the user typed, which may be private too."""
    web_secrets: dict[str, tuple[str, ...]] = {}
    """The hosts that each secret may be sent to."""
    prices: dict[str, Price] = {}
    windows: dict[str, int] = {}
    """Context windows in tokens, by model or by prefix."""
    output_limits: dict[str, int] = {}
    """The most tokens that one reply may have, by model or by prefix."""

    def grants_at(self, origin: str, host: str) -> tuple[str, ...]:
        """The hosts that may have private addresses, in a request to that origin."""
        return (*self.private_web, host) if origin == self.private_origin else self.private_web

    def confines(self, *, assume_yes: bool) -> bool:
        """Whether commands must run in the sandbox, in every mode."""
        return self.always_sandbox or (assume_yes and not self.no_sandbox)
