"""What `Runner` is made of: a program's objects, turned into operations of one run."""
