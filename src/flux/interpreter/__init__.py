"""Runs a checked program, giving every step a key that is the same on each resume."""
