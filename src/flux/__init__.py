"""Flux: a runtime for tool-using agents, where the LLM is not the runtime."""

__version__ = "0.1.0"
