"""Configuration: the user's and the project's files, trust, and rules given in code."""
