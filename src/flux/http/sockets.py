"""From `HOST:PORT` to a listening socket, or to an error that names the address."""

import socket

from flux.exceptions import ConfigurationError, UserError

# Connections inherit these. A system that lacks one keeps its own setting.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,  # Without it, a reply's body waits for its head to be acknowledged.
    # A peer that has vanished without a word is noticed in a minute.
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}


def host_and_port(bind: str, setting: str = "--bind") -> tuple[str, int]:
    host, _, port = bind.rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    has_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16
    if not host.strip("[]") or not has_port or (":" in host and not bracketed):
        example = "such as 127.0.0.1:8443 or [::1]:0"
        raise UserError(f"{setting} takes HOST:PORT, {example}, not '{bind}'")
    return host[1:-1] if bracketed else host, int(port)


def listening_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise ConfigurationError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener
