"""`AnthropicModel`: Anthropic, or any server with its Messages API."""

from flux.models.names import SONNET
from flux.models.standalone import StandaloneModel

__all__ = ["AnthropicModel"]


class AnthropicModel(StandaloneModel):
    def __init__(
        self,
        model: str = SONNET,
        api_key: str | None = None,
        base_url: str | None = None,
    ) -> None:
        super().__init__(f"anthropic/{model}", api_key=api_key, base_url=base_url)
