"""A runtime with its usual parts: what the commands hold, and what `Flux` keeps out of sight."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from flux.envelope.approval import Approver
from flux.exceptions import UserError
from flux.host.entrypoints import user_files
from flux.host.runtime import Runtime
from flux.journal.store import Store
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.open_store import open_store
from flux.journal.undo_secrets import place_undo_secrets
from flux.models.credentials import SHORTEST_SECRET
from flux.settings.config import Config, default_config, flux_home, load_config, os_user
from flux.settings.config_file import save_rules
from flux.settings.permissions import given_rules
from flux.system.local import LocalSystem

if TYPE_CHECKING:
    from flux.models.base import Model
    from flux.system.base import System


class Host(Runtime):
    """With no `config`, it reads no config file and no Flux home. `options` are `Runtime`'s."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        store: Store | str | os.PathLike[str] | None = None,
        config: Config | None = None,
        caller: str | None = None,
        approver: Approver | None = None,
        system: System | None = None,
        model: str | Model | None = None,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        secrets: Mapping[str, str] | None = None,
        environ: Mapping[str, str] = os.environ,
        assume_yes: bool = False,
        **options: Any,
    ) -> None:
        root = _real(workspace)
        if system is None and not os.path.isdir(root):
            raise UserError(f"the workspace {root} is not a folder")
        if approver is not None and not isinstance(approver, Approver):
            raise UserError(f"{type(approver).__name__} is no approver: it has no 'review'")
        config = config or default_config()
        rules = [
            *given_rules("allow", allow, root),
            *given_rules("ask", ask, root),
            *given_rules("deny", deny, root),
        ]
        self._owns_store = isinstance(store, str | os.PathLike)
        store = _opened(store)
        hidden = place_undo_secrets(store, config.home or flux_home(environ))
        super().__init__(
            root,
            system=system or LocalSystem(Path(root), hidden, environ),
            store=store,
            config=replace(config, policy=config.policy.adding(rules)),
            caller=caller or os_user(),
            environ=environ,
            approver=approver,
            assume_yes=assume_yes,
            **options,
        )
        if len(password := getattr(store, "password", None) or "") >= SHORTEST_SECRET:
            self.secrets.register("FLUX_STORE", password)
        self.secrets.register_all(secrets or {})
        self.default_model = self.named(model) or self.default_model

    @classmethod
    def configured(cls, workspace: str | os.PathLike[str] = ".", **options: Any) -> Self:
        """A host like the command's, with the user's store and both config files."""
        environ = options.get("environ", os.environ)
        home, root = flux_home(environ), Path(_real(workspace))
        usual: dict[str, Any] = {
            "store": environ.get("FLUX_STORE") or home,
            "config": options.pop("config", None) or load_config(home, root),
            "save_rules": partial(save_rules, home, root),
            "user_files": partial(user_files, home),
        }
        return cls(root, **usual | options)

    def named(self, model: str | Model | None) -> str | None:
        return model if model is None or isinstance(model, str) else self.name_of(model)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End its processes and connections, and close a store that it opened."""
        try:
            await super().aclose()
        finally:
            if self._owns_store:
                self.store.close()


def _real(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _opened(store: Store | str | os.PathLike[str] | None) -> Store:
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    if not isinstance(store, str | os.PathLike):
        raise UserError(f"{type(store).__name__} is no store; give a Store, or a folder")
    return open_store(store)
