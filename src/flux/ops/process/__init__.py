"""The operations that run programs."""
