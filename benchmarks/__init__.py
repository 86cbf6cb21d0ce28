"""Flux's speed and memory, measured beside its peers in one run."""
