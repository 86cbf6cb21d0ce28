"""Views of the journal. Each is a function of the records."""
