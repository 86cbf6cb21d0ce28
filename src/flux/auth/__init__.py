"""Credentials and sign-in: stored keys, OAuth logins and OIDC tokens."""
