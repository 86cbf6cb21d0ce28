"""The analyzer's parts. Each reports only what is certain, so a correct program always loads."""
