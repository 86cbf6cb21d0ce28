"""The four wire formats, and what they share. Vendors' quirks stay here."""
