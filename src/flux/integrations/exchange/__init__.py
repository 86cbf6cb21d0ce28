"""The client of Exchange: its granted operations, as a host's own."""
