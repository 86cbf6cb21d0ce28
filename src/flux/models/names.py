"""The names of current models. Every alias, default and hint takes its model from here."""

OPUS = "claude-opus-5-6"
SONNET = "claude-sonnet-5-6"
HAIKU = "claude-haiku-5-5"
GPT = "gpt-6.2-sol"
GPT_SMALL = "gpt-6-luna"
LLAMA = "llama3.2"
