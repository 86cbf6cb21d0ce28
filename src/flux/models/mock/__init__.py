"""The offline model: it follows fixed rules, and claims only what its operations returned."""

from flux.models.mock.model import MockModel

__all__ = ["MockModel"]
