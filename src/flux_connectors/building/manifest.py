"""A service's manifest: its settings, credentials and events, for a host with no definition."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from flux import __version__
from flux.exceptions import UserError
from flux.settings.file_io import read_text
from flux.values import Object, without_nulls
from flux_connectors.definition import DEFAULT, Channel, Event, Provider, Signed, fields_of
from flux_connectors.setting_bindings import pins_of

GENERATOR = f"flux-connectors {__version__}"

_AS_DEFINED = (
    *("vendor", "description", "authority", "runtime", "base_url", "api_version", "const_headers"),
    *("auth", "default_auth", "config", "events", "channels"),
)


def stem(provider: Provider, service: str) -> str:
    """What the service's files are called."""
    return provider.id if service == DEFAULT else f"{provider.id}-{service}"


def manifest_of(provider: Provider, name: str) -> str:
    import tomlkit

    service = provider.service(name)
    operations = [each for each in provider.operations if each.service == name]
    ids = [each.id for each in operations]
    gid = _gid(provider, name)
    pinned = {(each.service, each.binds) for each in pins_of(provider, name, "").values()}
    manifest = {
        "generator": GENERATOR,
        "connector": provider.id,
        "service": name,
        "gid": gid,
        **fields_of(provider, "authority", "vendor", "runtime", "auth", "default_auth"),
        **fields_of(service, "base_url", "api_version"),
        "description": service.description or provider.description,
        "module": f"{stem(provider, name)}.flux" if operations else None,
        "operations": ids,
        "verify": provider.verify if provider.verify in ids else None,
        "const_headers": provider.const_headers or None,
        # A credential is the whole provider's, whichever service's field asks for it.
        "config": [
            each
            for each in provider.config
            if each.service == name
            or (each.service, each.binds) in pinned
            or each.binds.startswith(("credential.", "username."))
        ],
        "events": _entries(provider.events, name, gid),
        "channels": _entries(provider.channels, name, gid),
    }
    by_operation: dict[str, Object] = {
        "operation_directions": {each.id: each.direction for each in operations},
        "operation_semantic_effects": {
            each.id: each.semantic_effects for each in operations if each.semantic_effects
        },
    }
    parts = [tomlkit.dumps(msgspec.to_builtins(without_nulls(manifest), order="deterministic"))]
    for table, entries in by_operation.items():
        # A line at a time, since tomlkit takes quadratic time to fill a table.
        parts += [f"\n[{table}]\n", *(tomlkit.dumps({id: entries[id]}) for id in sorted(entries))]
    return "".join(parts)


def read_manifest(path: Path) -> Provider:
    """The provider as far as this service's manifest tells, which is without its operations."""
    try:
        manifest = tomllib.loads(read_text(path))
        if "connector" not in manifest:
            raise ValueError("it names no `connector`")
        provider = {key: manifest[key] for key in _AS_DEFINED if key in manifest}
        for kind in ("events", "channels"):
            entries = msgspec.convert(manifest.get(kind, []), list[Object])
            provider[kind] = [_as_defined(entry) for entry in entries]
        return msgspec.convert(provider | {"id": manifest["connector"]}, Provider)
    except ValueError as error:
        raise UserError(
            f"{path} is not a manifest as `flux connectors build` writes one: {error}"
        ) from None


def _gid(provider: Provider, service: str) -> str | None:
    version = provider.service(service).api_version
    if not provider.authority or not version:
        return None
    return f"{provider.authority}{'' if service == DEFAULT else f'/{service}'}:{version}"


def _entries(entries: Sequence[Event | Channel], service: str, gid: str | None) -> list[Object]:
    return [
        msgspec.to_builtins(each)
        | ({"oip": f"{gid}#{each.name}"} if gid else {})
        | ({"verification": _verification(each)} if isinstance(each, Channel) else {})
        for each in entries
        if each.service == service
    ]


def _verification(channel: Channel) -> Object:
    if isinstance(channel.verification, Signed):
        return {"kind": "hmac", "verified": True, "hmac": channel.verification.hmac}
    if channel.transport == "webhook":
        return {"kind": "none", "verified": False}
    return {"kind": "connection", "verified": True}


def _as_defined(entry: Object) -> Object:
    """What is not plainly unsigned is never read as unsigned."""
    plain = {key: value for key, value in entry.items() if key not in ("oip", "verification")}
    match entry.get("verification"), entry.get("transport"):
        case {"kind": "hmac", "hmac": hmac}, _:
            return plain | {"verification": {"hmac": hmac}}
        case {"kind": "none"}, _:
            return plain | {"verification": "none"}
        case (({"kind": "connection"} | None), transport) if transport != "webhook":
            return plain
    raise ValueError(f"it does not say how '{entry.get('name')}' is verified")
