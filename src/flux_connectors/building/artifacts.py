"""The files that a build writes. They depend on no clock, path or order of input files."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from flux.exceptions import UserError
from flux.values import Object, digest, hash_bytes
from flux_connectors.building.emitter import flux_of
from flux_connectors.building.manifest import GENERATOR, manifest_of, stem
from flux_connectors.definition import Operation, Provider, fields_of
from flux_connectors.loading import Loaded
from flux_connectors.loading.validation.scope import services_of

CATALOGUE, PACK, LOCK = "catalogue.json", "tool-pack.json", "connectors.lock"


class Pack(Struct, frozen=True, forbid_unknown_fields=True):
    generator: str
    providers: list[Provider]


class Locked(Struct, frozen=True):
    generator: str
    toml_sha256: str
    ir_sha256: str
    artifacts: dict[str, str]


class Lock(Struct, frozen=True):
    artifacts: dict[str, str]
    """The hashes of the files that the providers share."""
    providers: dict[str, Locked]

    def hashes(self) -> dict[str, str]:
        own = (each.artifacts for each in self.providers.values())
        return {name: hashed for files in (*own, self.artifacts) for name, hashed in files.items()}


def compiled(definitions: Mapping[str, Loaded]) -> dict[str, bytes]:
    """Each output by its file's name, with the lock last."""
    import tomlkit

    ordered = [definitions[name] for name in sorted(definitions)]
    providers = [each.provider for each in ordered]
    _refuse_shared_names(providers)
    flux = {op.id: flux_of(each, op) for each in providers for op in each.operations}
    files: dict[str, bytes] = {}
    locked: dict[str, Locked] = {}
    for each in ordered:
        own = _files_of(each.provider, flux)
        files |= own
        locked[each.provider.id] = Locked(
            GENERATOR, each.toml_sha256, digest(each.provider), _hashes(own)
        )
    listings = [_listing(each, flux) for each in providers]
    shared = {
        CATALOGUE: _json({"generator": GENERATOR, "providers": listings}),
        PACK: _json(Pack(GENERATOR, providers)),
    }
    lock = tomlkit.dumps(msgspec.to_builtins(Lock(_hashes(shared), locked), order="deterministic"))
    return files | shared | {LOCK: lock.encode()}


def read_pack(path: Path) -> list[Provider]:
    """The providers in a tool pack, which needs neither their TOML nor their OpenAPI files."""
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Pack).providers
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(
            f"{path} is not a tool pack as `flux connectors build` writes one: {error}"
        ) from None


def _refuse_shared_names(providers: list[Provider]) -> None:
    owners: dict[str, str] = {}
    for provider in providers:
        for service in services_of(provider):
            name, owner = stem(provider, service), f"service '{service}' of '{provider.id}'"
            # Some file systems ignore case.
            if (first := owners.setdefault(name.casefold(), owner)) != owner:
                raise UserError(f"{first} and {owner} would both write {name}.flux; rename one")


def _files_of(provider: Provider, flux: Mapping[str, str]) -> dict[str, bytes]:
    files = {}
    for service in services_of(provider):
        name = stem(provider, service)
        if ops := [flux[each.id] for each in provider.operations if each.service == service]:
            files[f"{name}.flux"] = "\n".join(ops).encode()
        files[f"{name}.connector.toml"] = manifest_of(provider, service).encode()
    return files


def _listing(provider: Provider, flux: Mapping[str, str]) -> Object:
    entries = [_entry(provider, each, flux[each.id]) for each in provider.operations]
    return fields_of(provider, "id", "vendor", "description", "authority") | {"operations": entries}


def _entry(provider: Provider, operation: Operation, flux: str) -> Object:
    base_url = provider.service(operation.service).base_url or ""
    return {
        **fields_of(operation, "id", "service", "description"),
        **fields_of(operation, "direction", "risk", "idempotency", "semantic_effects"),
        "provider": provider.id,
        "credentials": [each.credentials for each in provider.alternatives(operation.auth)],
        # A template, such as `{origin}/api`, which is no URL until a connection fills it in.
        "hosts": [re.sub(r"^\w+://", "", base_url).partition("/")[0]],
        "flux": flux,
    }


def _hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hash_bytes(content) for name, content in files.items()}


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, order="deterministic")) + b"\n"
