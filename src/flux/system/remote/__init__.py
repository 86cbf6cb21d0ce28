"""A `System` on another machine: the messages, the link that carries them, and the client."""

TOKEN_VARIABLE = "FLUX_REMOTE_SYSTEM_TOKEN"
