"""The journal's stores: SQLite, PostgreSQL and memory."""
