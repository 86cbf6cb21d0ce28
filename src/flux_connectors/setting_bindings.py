"""The mapping of settings to parts of a request. Only the definition decides it, never an input."""

import re

from msgspec.structs import replace

from flux_connectors.definition import DEFAULT, Provider, Setting

VARIABLE = re.compile(r"\{([^{}]+)\}")


def positions(setting: Setting) -> list[tuple[str, str]]:
    """Each as its kind and its name, such as `("header", "X-Team")`."""
    return [each.partition(".")[::2] for each in (setting.binds, *setting.also_binds)]


def is_needed(setting: Setting) -> bool:
    """Whether a request must have a value for it. Only a query or a header can go without."""
    return setting.required or any(kind in ("endpoint", "path") for kind, _ in positions(setting))


def base_of(provider: Provider, service: str) -> str:
    return (provider.service(service).base_url or "").removesuffix("/")


def bases_for(provider: Provider, setting: Setting) -> list[str]:
    """Those of its own service, and of each that shares it for want of a setting of its own."""
    own = {each.service for each in provider.config if each.binds == setting.binds}
    others = (each.name for each in provider.services if setting.service == DEFAULT)
    served = [setting.service, *(name for name in others if name not in own)]
    return [base_of(provider, name) for name in served]


def split_base(base: str) -> tuple[str, str]:
    """An address's origin and its path, either of which may hold variables."""
    origin = re.split(r"(?<![:/])/", base, maxsplit=1)[0]
    return origin, base.removeprefix(origin)


def pins_of(provider: Provider, service: str, path: str) -> dict[tuple[str, str], Setting]:
    """By position, for a request to that path. A service may share the provider's address."""
    in_base, in_path = VARIABLE.findall(base_of(provider, service)), VARIABLE.findall(path)
    pins: dict[tuple[str, str], Setting] = {}
    for setting in provider.config:
        for kind, name in () if setting.secret else positions(setting):
            is_used = name in {"endpoint": in_base, "path": in_path}.get(kind, ())
            if setting.service == service and (is_used or kind in ("query", "header")):
                pins[kind, name] = setting
            elif setting.service == DEFAULT and is_used and kind == "endpoint":
                # A name is unique only within a service, and values are filled in by name.
                own = (each.name for each in provider.config if each.service == service)
                shared = replace(setting, name=setting.binds) if setting.name in own else setting
                pins.setdefault((kind, name), shared)
    return pins
