"""The path of every call: validate, authorize, approve, record, perform, redact, record."""
