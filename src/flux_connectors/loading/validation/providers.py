"""Checks of a provider's base URL and credentials. Only its settings can vary the address."""

import re

from flux.exceptions import InvalidValue
from flux.net.urls import parse_url
from flux_connectors.definition import DEFAULT, Credential, Placed
from flux_connectors.loading.validation.scope import CONTROL, FRAMING, Scope, keyed
from flux_connectors.setting_bindings import VARIABLE

_LABEL = r"[a-z0-9][a-z0-9_-]*"


def check_provider(scope: Scope) -> None:
    provider, report = scope.provider, scope.report
    report.spelled("id", provider.id, r"[A-Za-z0-9][A-Za-z0-9_-]*", "letters, digits, '-' and '_'")
    _check_base_url(scope, "base_url", provider.base_url)
    if provider.authority is not None:
        rule = "a reversed domain name in lower case, such as com.example.api"
        report.spelled("authority", provider.authority, rf"{_LABEL}(\.{_LABEL})+", rule)
    elif provider.auth:
        report.warn("authority", "without it, Exchange cannot store this provider's credentials")
    if provider.runtime != "http":
        report.warn("runtime", f"{provider.runtime!r} has no effect: only HTTP requests are built")
    scope.alternatives("default_auth", provider.default_auth)
    scope.constant_headers("const_headers", provider.const_headers)
    if provider.verify is not None and (probe := scope.operation("verify", provider.verify)):
        if probe.direction != "read":
            report.problem("verify", f"{probe.id!r} is a write, and a test must change nothing")
        if any(each.required for each in (*probe.params.path, *probe.params.query)):
            report.warn("verify", f"{probe.id!r} needs inputs, and a test gives it none")

    services = keyed("services", provider.services)
    report.distinct(((f"{key}.name", each.name) for key, each in services), "name")
    report.distinct(((f"{key}.name", e.name) for key, e in keyed("auth", provider.auth)), "name")
    for key, service in services:
        report.spelled(f"{key}.name", service.name, "[a-z0-9-]+", "lower case, digits and '-'")
        if service.base_url is not None:
            _check_base_url(scope, f"{key}.base_url", service.base_url)
        beside = service.name == DEFAULT and len(scope.services) > 1
        if beside and not service.legacy:
            report.problem(f"{key}.legacy", "`default` needs `legacy = true` beside named services")
        if service.legacy and not beside:
            report.warn(f"{key}.legacy", "it has no effect but on `default` beside named services")
        if service.roles:
            report.warn(f"{key}.roles", "it has no effect: no catalogue of models is read")


def _check_base_url(scope: Scope, key: str, template: str) -> None:
    text = VARIABLE.sub("x", re.sub(r"^\{[^{}]+\}(?=/|$)", "https://x", template))
    try:
        parse_url(re.sub(r":x(?=/|$)", ":1", text))
    except InvalidValue as error:
        scope.report.problem(key, str(error))
        return
    if re.search(r"[\s?#{}]|//[^/]*@", text):
        scope.report.problem(key, "it cannot hold a user, query, fragment, space or unpaired brace")


def check_credential(scope: Scope, key: str, credential: Credential) -> None:
    report, scheme = scope.report, credential.scheme
    rule = "words joined by dots, such as kiln.key"
    report.spelled(f"{key}.name", credential.name, r"(?a)[\w-]+(\.[\w-]+)*", rule)
    for name, variables in (("env", credential.env), ("user_env", credential.user_env)):
        for index, variable in enumerate(variables):
            if not re.fullmatch(r"(?a)[A-Za-z_]\w*", variable):  # It may be the secret itself.
                report.problem(
                    f"{key}.{name}[{index}]", "it must be an environment variable's name"
                )
    if credential.oauth2 is not None:
        report.warn(f"{key}.oauth2", "it has no effect: no token is obtained or refreshed")
    if not report.was_read(f"{key}.scheme"):
        return
    if scheme == "basic" and not credential.user_env:
        report.problem(f"{key}.user_env", "it is required for the scheme `basic`")
    for name in ("user_env", "user_suffix"):
        if scheme != "basic" and getattr(credential, name):
            report.problem(f"{key}.{name}", "only the scheme `basic` has a user")
    if not isinstance(scheme, Placed):
        return
    if (scheme.header is None) == (scheme.query is None):
        report.problem(f"{key}.scheme", "it needs exactly one of `header` and `query`")
    if scheme.query and not scheme.query.name:
        report.problem(f"{key}.scheme.query.name", "it is empty")
    if header := scheme.header:
        at = f"{key}.scheme.header"
        scope.header(f"{at}.name", header.name)
        if header.name.lower() in FRAMING:
            report.problem(f"{at}.name", "this header is set when the request is built")
        if CONTROL.search(header.prefix) or VARIABLE.search(header.prefix):
            report.problem(
                f"{at}.prefix", "it is literal, with no placeholder or control character"
            )
        elif header.prefix[-1:].isalnum():
            report.problem(
                f"{at}.prefix", "it would run into the secret; end it with a space or '='"
            )
