"""`OpenAIModel`: OpenAI's Responses API, or any other server's Chat Completions API."""

from flux.models.names import GPT_SMALL
from flux.models.standalone import StandaloneModel

__all__ = ["OpenAIModel"]


class OpenAIModel(StandaloneModel):
    def __init__(
        self, model: str = GPT_SMALL, api_key: str | None = None, base_url: str | None = None
    ) -> None:
        super().__init__(f"openai/{model}", api_key=api_key, base_url=base_url)
