"""Checks of settings: each fills a slot that exists, no slot has two, and secrets are marked."""

import re

from flux.exceptions import InvalidValue
from flux_connectors.definition import DEFAULT, Setting
from flux_connectors.loading.validation.scope import FRAMING, Scope, keyed, slot, slot_of
from flux_connectors.setting_bindings import VARIABLE, base_of

_SHARED = ("credential.", "username.", "oauth.", "endpoint.")
"""What a setting that names no service supplies to them all."""

_TARGETS = (
    "credential.<name>, endpoint.<variable>, username.<credential>, path.<variable>, query.<name>, "
    "header.<name>, channel.<channel>.query.<name>, oauth.client_id, oauth.client_secret"
)


def check_settings(scope: Scope) -> None:
    provider, report = scope.provider, scope.report
    bound: dict[str, list[tuple[str, str]]] = {service: [] for service in scope.services}
    for key, setting in keyed("config", provider.config):
        if setting.service != DEFAULT or not setting.binds.startswith(_SHARED):
            scope.service(key, setting.service)
        report.spelled(f"{key}.name", setting.name, r"\S+", "a name without spaces")
        _check_value(scope, key, setting)
        targets = [(f"{key}.binds", setting.binds)]
        for index, target in enumerate(setting.also_binds):
            at = f"{key}.also_binds[{index}]"
            if target.startswith(("path.", "query.", "header.")):
                targets.append((at, target))
            else:
                report.problem(at, "it must be path.<variable>, query.<name> or header.<name>")
        for at, target in targets:
            _check_target(scope, at, setting, target)
            bound.setdefault(setting.service, []).append((at, slot(*target.partition(".")[::2])))
    for service in scope.services:
        report.distinct(bound[service], "target")
        _check_address(scope, service)


def _check_value(scope: Scope, key: str, setting: Setting) -> None:
    report = scope.report
    secret = setting.binds.startswith("credential.") or setting.binds == "oauth.client_secret"
    if secret != setting.secret and report.was_read(f"{key}.binds"):
        report.problem(f"{key}.secret", f"it must be {str(secret).lower()} for {setting.binds!r}")
    for name in ("example", "default", "choices", "also_binds") if secret else ():
        if getattr(setting, name) not in (None, ()):
            report.problem(f"{key}.{name}", "a secret cannot have it")
    values = [choice.value for choice in setting.choices]
    report.distinct(((f"{key}.choices[{i}].value", it) for i, it in enumerate(values)), "value")
    if len(values) == 1:
        report.problem(f"{key}.choices", "it needs two or more")
    if setting.default is not None:
        from flux_connectors.setting_values import check_setting

        if setting.required and report.was_read(f"{key}.required"):
            report.problem(f"{key}.default", "it needs `required = false`")
        try:
            if setting.default and not secret:
                check_setting(scope.provider, setting, setting.default)
        except InvalidValue as error:
            report.problem(f"{key}.default", str(error))
    if setting.format == "origin":
        if setting.approval != "operator":
            report.problem(f"{key}.approval", 'an origin needs `approval = "operator"`')
        base_url = base_of(scope.provider, setting.service)
        if f"{base_url}/".partition("/")[0] != f"{{{setting.binds.removeprefix('endpoint.')}}}":
            report.problem(f"{key}.format", "an origin must lead the base URL, as in {origin}/api")


def _check_target(scope: Scope, key: str, setting: Setting, target: str) -> None:
    provider, report = scope.provider, scope.report
    kind, _, name = target.partition(".")
    match kind if name else "":
        case "credential":
            scope.credential(key, name)
        case "username":
            if (credential := scope.credential(key, name)) and credential.scheme != "basic":
                report.problem(key, f"{name!r} is not `basic`, so it has no user")
        case "endpoint":
            served = (each for each in scope.services if setting.service in (each, DEFAULT))
            variables = VARIABLE.findall(" ".join(base_of(provider, each) for each in served))
            if report.was_read("base_url") and setting.service in (*scope.services, DEFAULT):
                report.resolves(key, name, variables, "base URL variable")
        case "path":
            paths = (each.path for each in provider.operations if each.service == setting.service)
            if not report.partial:
                report.resolves(key, name, set(VARIABLE.findall(" ".join(paths))), "placeholder")
        case "query" | "header":
            if kind == "header":
                scope.header(key, name)
            reserved = (*FRAMING, "content-type", "authorization", *provider.const_headers)
            taken = (*(slot("header", each) for each in reserved), *map(slot_of, provider.auth))
            if slot(kind, name) in taken:
                report.problem(key, f"the {kind} {name!r} is filled by something else")
        case "channel" if found := re.fullmatch(r"(.+?)\.query\..+", name):
            sockets = [each.name for each in provider.channels if each.connect]
            report.resolves(key, found[1], sockets, "channel with `connect` named")
        case "oauth" if name in ("client_id", "client_secret"):
            report.warn(key, "it has no effect: no token is obtained or refreshed")
        case _:
            report.problem(key, f"{target!r} must be one of {_TARGETS}")


def _check_address(scope: Scope, name: str) -> None:
    provider, report = scope.provider, scope.report
    base_url = provider.service(name).base_url or ""
    key = "base_url" if base_url == provider.base_url else f"services[{name}].base_url"
    fields = {
        it.binds: it for own in (DEFAULT, name) for it in provider.config if it.service == own
    }
    whose = "" if name == DEFAULT else f" of the service {name!r}"
    for variable in dict.fromkeys(VARIABLE.findall(base_url)):
        field, written = fields.get(f"endpoint.{variable}"), f"{{{variable}}}"
        if field is None:
            report.problem(
                key, f"{written} needs a [[config]]{whose} that binds endpoint.{variable}"
            )
        elif base_url.startswith(written) and field.format != "origin":
            report.problem(f"config[{field.name}].format", f"{written} leads the URL: use `origin`")
        elif f"://{written}/" in f"{base_url}/" and not field.choices and field.approval == "none":
            report.warn(key, f"{written} is the whole host, so calls need `choices` or an origin")
