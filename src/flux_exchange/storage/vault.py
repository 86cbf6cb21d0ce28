"""The vault, which encrypts (seals) values under a key that the database never holds.

A sealed value is its key's id, a nonce, and AES-256-GCM over the value and its address. It opens
only at that address, so rows cannot be swapped.
"""

import hmac
import logging
import os
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import ColumnElement, LargeBinary, Table, func, select

from flux.exceptions import ConfigurationError
from flux_exchange.problems import Problem
from flux_exchange.storage import tables
from flux_exchange.storage.database import Transaction, exclude_others
from flux_exchange.storage.keys import ID_BYTES, id_of, make_key_file, new_key, read_keys

_HEAD = ID_BYTES + 12
_FINGERPRINTS = "vault/fingerprints"
_log = logging.getLogger("flux")


def sealed_tables() -> list[Table]:
    return [table for table in tables.metadata.sorted_tables if "sealed" in table.c]


def key_id_in(table: Table) -> ColumnElement[bytes]:
    return func.substr(table.c.sealed, 1, ID_BYTES, type_=LargeBinary)


class Vault:
    """AES-GCM encryption. The key file is read again when it changes, so keys rotate live."""

    _fingerprint_key: bytes

    def __init__(self, key_file: Path) -> None:
        self._file = key_file
        self._read()

    @classmethod
    def of(cls, db: Transaction, key_file: Path, *, may_make_key: bool = False) -> Self:
        """Raises ConfigurationError unless the file has every key that the database needs."""
        exclude_others(db)
        sealed = db.scalar(select(tables.vault.c.sealed).filter_by(name="fingerprints"))
        if sealed is None and may_make_key:
            make_key_file(key_file)
        vault = cls(key_file)
        for table in sealed_tables():
            used = db.scalars(select(key_id_in(table)).distinct())
            if lacking := set(filter(None, used)) - vault._ciphers.keys():
                raise ConfigurationError(
                    f"{key_file} is the wrong key file for this database: "
                    f"it lacks the key {min(lacking).hex()}"
                )
        if sealed is None:
            sealed = vault.seal(new_key(), _FINGERPRINTS)
            db.execute(tables.vault.insert(), {"name": "fingerprints", "sealed": sealed})
        vault._fingerprint_key = vault.open(sealed, _FINGERPRINTS)
        return vault

    def seal(self, value: bytes, address: str) -> bytes:
        self._reload_if_changed()
        id, cipher = next(iter(self._ciphers.items()))
        nonce = os.urandom(_HEAD - ID_BYTES)
        return id + nonce + cipher.encrypt(nonce, value, address.encode())

    def open(self, sealed: bytes, address: str) -> bytes:
        id, nonce = sealed[:ID_BYTES], sealed[ID_BYTES:_HEAD]
        if id not in self._ciphers:
            self._reload_if_changed()
        try:
            return self._ciphers[id].decrypt(nonce, sealed[_HEAD:], address.encode())
        except (KeyError, InvalidTag, ValueError):
            _log.error("%r is damaged, or its key %s is not in %s", address, id.hex(), self._file)
            raise Problem(503, error="a stored value cannot be decrypted") from None

    def fingerprint(self, value: bytes) -> str:
        """Equal for equal values, across key rotations, and of no use in guessing one."""
        return hmac.new(self._fingerprint_key, value, "sha256").hexdigest()

    def _read(self) -> None:
        # The stamp is taken first, so a change in between is only read twice.
        stamp = self._stamp()
        ciphers = {id_of(key): AESGCM(key) for key in read_keys(self._file)}
        self._ciphers, self._read_at = ciphers, stamp

    def _reload_if_changed(self) -> None:
        """Nothing is sealed under a key that the file may no longer have."""
        try:
            if self._stamp() != self._read_at:
                self._read()
        except (ConfigurationError, OSError) as error:
            _log.error("%s", error)
            raise Problem(503, error="the key file is unavailable") from None

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._file.stat()
        except FileNotFoundError:
            return ()
        return status.st_ino, status.st_ctime_ns, status.st_size
