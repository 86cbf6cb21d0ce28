"""The approvals page: its routes, its sign-in and its assets."""
