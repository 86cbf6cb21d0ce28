"""The ways in for people and programs. Each is thin, and fed by the one event stream."""
