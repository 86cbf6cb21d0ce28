"""The compiler of definitions. Equal definitions give equal bytes."""
