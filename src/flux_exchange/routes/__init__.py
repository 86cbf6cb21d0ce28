"""The HTTP routes. Each checks the caller and the request, and then calls the service."""
