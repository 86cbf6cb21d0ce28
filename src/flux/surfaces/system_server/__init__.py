"""`flux system serve`: this machine's `System`, for a Flux that runs elsewhere."""
