"""Optional dependencies. A missing extra is an error that gives the install command."""

from collections.abc import Iterator
from contextlib import contextmanager

from flux.exceptions import ConfigurationError


@contextmanager
def from_extra(extra: str, needed_by: str, library: str) -> Iterator[None]:
    """Goes around the imports of a library that only the extra installs."""
    try:
        yield
    except ImportError:
        raise ConfigurationError(
            f"{needed_by} needs {library}; run: pip install 'flux-agent-runtime[{extra}]'"
        ) from None
