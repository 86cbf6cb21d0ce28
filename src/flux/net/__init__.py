"""The guarded network: URLs, address checks, proxies, HTTP and WebSockets."""
