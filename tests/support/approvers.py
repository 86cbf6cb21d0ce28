"""An approver that gives one answer to everything, and keeps what it was asked."""

from flux.envelope.approval import Review


class Person:
    def __init__(self, approves=True, *, always=False):
        self.answer, self.requests = Review(approves, "reviewer", always=always), []

    async def review(self, request):
        self.requests.append(request)
        return self.answer
