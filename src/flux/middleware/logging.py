"""Middleware that logs that a model was called and how it ended, and never what was said."""

import logging
import time

from flux.middleware.base import NextFn, RequestContext, Response
from flux.values import count

__all__ = ["LoggingMiddleware"]

_log = logging.getLogger(__name__)


class LoggingMiddleware:
    def __init__(self, level: int = logging.DEBUG) -> None:
        self.level = level

    async def process(self, ctx: RequestContext, next: NextFn) -> Response:
        agent, started = ctx.agent_name, time.monotonic()
        _log.log(self.level, "%r sends %s", agent, count(len(ctx.messages), "message"))
        try:
            response = await next(ctx)
        except Exception as error:
            seconds = time.monotonic() - started
            _log.log(self.level, "%r failed in %.3f s: %s", agent, seconds, type(error).__name__)
            raise
        seconds, calls = time.monotonic() - started, count(len(response.tool_calls), "tool call")
        _log.log(self.level, "%r got a reply in %.3f s, with %s", agent, seconds, calls)
        return response
