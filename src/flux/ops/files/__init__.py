"""The file operations: read, search and write."""
