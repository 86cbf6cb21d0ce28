"""The paths that a confined command may not read or change. Paths are relative to the workspace."""

from collections.abc import Iterable

from msgspec import Struct

from flux.system.path_patterns import PathPattern
from flux.system.secret_names import is_test_key, is_usual_secret_file

SECRET_FILES_ASK = "default: secret_files ask"


class PathRule(Struct, frozen=True):
    """A rule that keeps paths from a command."""

    pattern: PathPattern
    name: str
    """Such as `deny read(private/**) in config.toml`."""


class SecretLimits(Struct, frozen=True):
    """The secret files, which are kept from a command that nobody approved."""

    listed: tuple[PathPattern, ...] = ()
    """Added to the usual ones."""
    readable: tuple[PathPattern, ...] = ()
    """Those that a rule allows to be read."""
    writable: tuple[PathPattern, ...] = ()
    """Those that a rule allows to be written."""

    def hides(self, path: str) -> bool:
        return self._is_secret(path) and not _any_covers(self.readable, path)

    def protects(self, path: str) -> bool:
        return self._is_secret(path) and not _any_covers(self.writable, path)

    def _is_secret(self, path: str) -> bool:
        is_usual = is_usual_secret_file(path) and not is_test_key(path)
        return is_usual or _any_covers(self.listed, path)


class PathLimits(Struct, frozen=True):
    """What the rules and the mode keep from one command."""

    read_only: bool = False
    """Whether all of the workspace is."""
    unreadable: tuple[PathRule, ...] = ()
    unwritable: tuple[PathRule, ...] = ()
    secrets: SecretLimits | None = None

    @property
    def names_paths(self) -> bool:
        return bool(self.unreadable or self.unwritable or self.secrets)

    def patterns(self) -> list[PathPattern]:
        listed = self.secrets.listed if self.secrets else ()
        return [*(rule.pattern for rule in (*self.unreadable, *self.unwritable)), *listed]

    def hides(self, path: str, *, is_folder: bool = False) -> str | None:
        """The rule that keeps a command from reading the path."""
        is_secret = self.secrets and not is_folder and self.secrets.hides(path)
        return _first(self.unreadable, path) or (SECRET_FILES_ASK if is_secret else None)

    def hides_by_name_alone(self, path: str) -> bool:
        """Whether a hidden file is so only for its usual name, and so only for a credential."""
        listed = self.secrets.listed if self.secrets else ()
        named = [pattern for pattern in listed if pattern.glob not in (".env", ".env.local")]
        is_named = _first(self.unreadable, path) or _any_covers(named, path)
        return is_usual_secret_file(path) and not is_named

    def forbids(self, path: str, *, is_folder: bool = False) -> str | None:
        """The rule that keeps a command from changing the path.

        A mount enforces it on each file and folder that exists when the command starts. No mount
        can stop a new path from being made, or a symbolic link from being replaced.
        """
        is_secret = self.secrets and not is_folder and self.secrets.protects(path)
        return _first(self.unwritable, path) or (SECRET_FILES_ASK if is_secret else None)


def _first(rules: Iterable[PathRule], path: str) -> str | None:
    return next((rule.name for rule in rules if rule.pattern.covers(path)), None)


def _any_covers(patterns: Iterable[PathPattern], path: str) -> bool:
    return any(pattern.covers(path) for pattern in patterns)
