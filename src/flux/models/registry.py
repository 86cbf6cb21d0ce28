"""The model registry. A registered name always wins over a built-in model string."""

from flux.exceptions import ConfigurationError
from flux.models.base import Model

__all__ = ["ModelRegistry", "get_default_registry", "set_default_registry"]


class ModelRegistry:
    def __init__(self) -> None:
        self._models: dict[str, Model] = {}
        self._providers: dict[str, Model] = {}

    def register(self, name: str, model: Model) -> None:
        self._models[name] = model

    def register_provider(self, prefix: str, model: Model) -> None:
        """`model` stands for every name that starts with `prefix/`."""
        self._providers[prefix] = model

    def find(self, name: str) -> Model | None:
        """What was registered under this very name, or else under its longest prefix."""
        if name in self._models:
            return self._models[name]
        while name := name.rpartition("/")[0]:
            if name in self._providers:
                return self._providers[name]
        return None

    def resolve(self, name: str) -> Model:
        model = self.find(name)
        return self._unregistered(name) if model is None else model

    def _unregistered(self, name: str) -> Model:
        known = ", ".join([*self._models, *(f"{prefix}/…" for prefix in self._providers)])
        raise ValueError(f"model '{name}' not found; the registry has {known or 'no models'}")


class _DefaultRegistry(ModelRegistry):
    """It also knows the model strings that the command line takes."""

    def _unregistered(self, name: str) -> Model:
        from flux.models.standalone import StandaloneModel

        try:
            return StandaloneModel(name)
        except ConfigurationError as error:
            raise ValueError(f"model '{name}' not found in the registry; {error}") from None


_default: ModelRegistry = _DefaultRegistry()


def get_default_registry() -> ModelRegistry:
    return _default


def set_default_registry(registry: ModelRegistry) -> None:
    global _default
    _default = registry
