"""The parts that one Exchange process shares among its requests."""

import asyncio
import re
from collections.abc import Hashable, Mapping
from typing import Any

from msgspec import Struct

from flux.net.network import Network
from flux_connectors.definition import Provider
from flux_exchange.deployment import Deployment
from flux_exchange.principals import NAME
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Database
from flux_exchange.storage.vault import Vault

_WORKFLOW = re.compile(rf"workflow\.{NAME.pattern}")


class Exchange(Struct, frozen=True):
    deployment: Deployment
    providers: Mapping[str, Provider]
    database: Database
    vault: Vault
    network: Network
    tasks: dict[Hashable, asyncio.Task[Any]] = {}
    """The background tasks that are running, by name."""

    def provider(self, connector: str) -> Provider:
        if connector not in self.providers:
            raise Problem(404, error="there is no such connector", connector=connector)
        return self.providers[connector]

    def defines(self, connector: str) -> bool:
        """A workflow may be granted before it is published."""
        return connector in self.providers or bool(_WORKFLOW.fullmatch(connector))
