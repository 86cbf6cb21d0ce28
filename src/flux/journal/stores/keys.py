"""The key file, whose keys seal a store. It is never kept in the database.

It has one key to a line, in hex. The last makes new seals, and the others check old ones.
"""

import hashlib
import hmac
import os
from contextlib import suppress
from pathlib import Path

from flux.journal.store import Unverified
from flux.values import hash_bytes

_KEY_BYTES, _ID_BYTES, _MAC_BYTES = 32, 4, 16


class MissingKey(Unverified):
    """A seal names a key that the key file lacks."""


class Keys:
    """The keys of the store called `store`: in `FLUX_JOURNAL_KEY`, or else in `folder`."""

    def __init__(self, folder: Path, store: str) -> None:
        named = os.environ.get("FLUX_JOURNAL_KEY")
        self.file = Path(named).expanduser().resolve() if named else folder / "journal.key"
        self._store = store
        marker = f"journal.sealed-{hash_bytes(os.fsencode(store))[:12]}"
        self._markers = sorted({self.file.with_name(marker), folder / marker})
        """Files that say that the store has had seals. The key's folder may be read-only."""
        self._macs: dict[bytes, hashlib.blake2b] = {}

    @property
    def paths(self) -> list[Path]:
        return [self.file, *self._markers]

    def seal(self, message: bytes) -> bytes:
        """The id of the newest key, and the message's MAC under it."""
        if not (macs := self._macs or self._load()):
            raise MissingKey(f"there is no key in {self.file}; restore the file")
        name = next(reversed(macs))
        mac = macs[name].copy()
        mac.update(message)
        return name + mac.digest()

    def matches(self, seal: object, message: bytes) -> bool:
        """Whether that is the message's seal. Raises `MissingKey` if there is no way to tell."""
        if not isinstance(seal, bytes) or len(seal) != _ID_BYTES + _MAC_BYTES:
            return False
        name = seal[:_ID_BYTES]
        if not (keyed := self._macs.get(name) or self._load().get(name)):
            raise MissingKey(
                f"a seal in {self._store} names the key {name.hex()}, which is not in {self.file}."
                " Restore that file, or name the store's key file in FLUX_JOURNAL_KEY."
                " If no machine has it, `flux verify --replace-lost-key` lets new sessions begin"
            )
        mac = keyed.copy()
        mac.update(message)
        return hmac.compare_digest(mac.digest(), seal[_ID_BYTES:])

    def create(self) -> None:
        """Make the file, unless there is one. Of several processes that try, one succeeds."""
        if self.file.exists():
            return
        draft = self.file.with_name(f"{self.file.name}.{os.urandom(6).hex()}")
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _append_key(draft)
            with suppress(FileExistsError):
                os.link(draft, self.file)
            draft.unlink()
            folder = os.open(self.file.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            raise self._unusable("make", error) from None

    def rotate(self) -> None:
        """Add a key, which makes the seals from now on."""
        self._load()
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _append_key(self.file)
        except OSError as error:
            raise self._unusable("add to", error) from None
        self._load()

    def mark_sealed(self) -> None:
        for marker in self._markers:
            with suppress(OSError):
                marker.touch(mode=0o600, exist_ok=False)

    def refuse_downgrade(self) -> None:
        """Raises if the store has had seals, since migrating it again would seal a forgery."""
        if found := [str(marker) for marker in self._markers if marker.exists()]:
            raise Unverified(
                f"{self._store} had seals and now has format 1, which has none. If you restored"
                f" it from a backup yourself, delete {' and '.join(found)} to migrate it again"
            )

    def _load(self) -> dict[bytes, "hashlib.blake2b"]:
        try:
            keys = [bytes.fromhex(word) for word in self.file.read_text("utf-8-sig").split()]
            if any(len(key) != _KEY_BYTES for key in keys):
                raise ValueError
        except FileNotFoundError:
            keys = []
        except OSError as error:
            raise self._unusable("read", error) from None
        except ValueError:
            raise MissingKey(f"each line of {self.file} must be a key of 64 hex digits") from None
        self._macs = {
            hashlib.sha256(key).digest()[:_ID_BYTES]: hashlib.blake2b(
                key=key, digest_size=_MAC_BYTES
            )
            for key in keys
        }
        return self._macs

    def _unusable(self, verb: str, error: OSError) -> MissingKey:
        return MissingKey(f"cannot {verb} the key file {self.file}: {error.strerror}")


def _append_key(file: Path) -> None:
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "w") as opened:
        opened.write(f"\n{os.urandom(_KEY_BYTES).hex()}\n")
        opened.flush()
        os.fsync(opened.fileno())
