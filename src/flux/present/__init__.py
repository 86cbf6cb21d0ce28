"""Text for people: records and runs in words, safe to print on a terminal."""
