"""Reads configuration and assembles the layers below into a runtime."""
