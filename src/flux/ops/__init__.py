"""The built-in operations, a module for each family."""
