"""Middleware that repeats a failed call, unless the failure would only happen again."""

from asyncio import sleep

from flux.exceptions import FluxError, ModelBehaviorError, ProviderError, UserError
from flux.middleware.base import NextFn, RequestContext, Response

__all__ = ["RetryMiddleware"]

_PASSING_CLIENT_ERRORS = (408, 409, 429)


class RetryMiddleware:
    def __init__(self, max_retries: int = 3, backoff_base: float = 1.0) -> None:
        if not (max_retries >= 0 and backoff_base >= 0):
            raise UserError("max_retries and backoff_base must be 0 or more")
        self.max_retries = max_retries
        self.backoff_base = backoff_base

    async def process(self, ctx: RequestContext, next: NextFn) -> Response:
        for attempt in range(self.max_retries):
            try:
                return await next(ctx)
            except Exception as error:
                if _is_permanent(error):
                    raise
            await sleep(self.backoff_base * 2**attempt)
        return await next(ctx)


def _is_permanent(error: Exception) -> bool:
    if isinstance(error, FluxError) and not isinstance(error, ProviderError | ModelBehaviorError):
        return True
    # The vendors' SDKs put the status on the error, and HTTP clients on its response.
    holder = error if hasattr(error, "status_code") else getattr(error, "response", None)
    status = getattr(holder, "status_code", None)
    return status in range(400, 500) and status not in _PASSING_CLIENT_ERRORS
