"""Checks of events and channels: events are declared, and a signature covers the body."""

from flux.values import Json
from flux_connectors.definition import Channel, Event, Hmac, Reply, Signed
from flux_connectors.loading.validation.operations import inputs_of
from flux_connectors.loading.validation.scope import TOKEN, Scope
from flux_connectors.setting_bindings import VARIABLE

_TRANSPORT_OF = {
    "verification": "webhook",
    "setup": "webhook",
    "subscription": "webhook",
    "connect": "socket",
    "cursor": "poll",
    "interval": "poll",
}
_REQUIRED = {"webhook": ("events", "verification"), "socket": ("events",), "poll": ("cursor",)}
_SIGNABLE = ("body", "sorted_form", "timestamp", "url")
_LONGEST_WINDOW = 3600
_CONSTRAINING = {
    *("const", "enum", "type", "not", "anyOf", "allOf", "oneOf", "if", "$ref", "pattern"),
    *("properties", "required", "items", "contains", "minItems", "maxItems"),
    *("minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_NAME = "[a-z0-9._-]+", "lower case, digits, '.', '_' and '-'"
_DOTTED = r"[^.\s]+(\.[^.\s]+)*", "a dotted path, such as event.type"


def check_event(scope: Scope, key: str, event: Event) -> None:
    scope.report.spelled(f"{key}.name", event.name, *_NAME)
    scope.service(key, event.service)
    if isinstance(event.when, dict):
        for path, wanted in event.when.items():
            _check_condition(scope, f"{key}.when.{path}", path, wanted)
    elif event.when is not None:
        message = "the event never comes unless its whole body is this; give paths and values"
        scope.report.warn(f"{key}.when", message)


def _check_condition(scope: Scope, key: str, path: str, wanted: Json) -> None:
    scope.report.spelled(key, path, *_DOTTED)
    if not isinstance(wanted, dict):
        return
    scope.schema(key, wanted)
    # TOML reads `a.b = 1` as a table, which as a schema would let every event through.
    if wanted and _CONSTRAINING.isdisjoint(wanted):
        whole = f"{path}.{next(iter(wanted))}"
        scope.report.problem(key, f'any value matches this; quote a path, as in "{whole}"')


def check_channel(scope: Scope, key: str, channel: Channel) -> None:
    report = scope.report
    report.spelled(f"{key}.name", channel.name, "[A-Za-z0-9._-]+", "letters, digits, '.', '_', '-'")
    scope.service(key, channel.service)
    if report.was_read(f"{key}.transport"):
        _check_transport(scope, key, channel)
    events = [each.name for each in scope.provider.events if each.service == channel.service]
    for index, name in enumerate(channel.events):
        report.resolves(f"{key}.events[{index}]", name, events, "event of this service named")
    for name in ("discriminator", "delivery_id"):
        if (selector := getattr(channel, name)) and selector.source == "header":
            scope.header(f"{key}.{name}.name", selector.name)
        elif selector:
            report.spelled(f"{key}.{name}.name", selector.name, *_DOTTED)
    for symbol, path in channel.payload.items():
        report.spelled(f"{key}.payload.{symbol}", path, *_DOTTED)
    if channel.payload and channel.payload_root:
        report.problem(f"{key}.payload_root", "it excludes `payload`")
    if channel.reply:
        _check_reply(scope, f"{key}.reply", channel.reply, channel)
    if isinstance(channel.verification, Signed):
        _check_hmac(scope, f"{key}.verification.hmac", channel.verification.hmac)
    if channel.setup and not channel.setup.steps:
        report.problem(f"{key}.setup.steps", "it is empty")
    if subscription := channel.subscription:
        at = f"{key}.subscription"
        report.warn(at, "it has no effect: register the webhook with the vendor yourself")
        for name in ("unsubscribe", "list"):
            if (named := getattr(subscription, name)) is not None:
                scope.operation(f"{at}.{name}", named)
        operation = scope.operation(f"{at}.subscribe", subscription.subscribe)
        if operation and operation.params.body_schema is None:
            inputs = [
                n for _, each in inputs_of(operation.params) for n in (each.name, each.on_wire)
            ]
            report.resolves(f"{at}.callback_param", subscription.callback_param, inputs, "input")
    if connect := channel.connect:
        scope.path(f"{key}.connect.path", connect.path)
        scope.alternatives(f"{key}.connect.auth", connect.auth)
        scope.constant_headers(f"{key}.connect.headers", connect.headers)
        for index, name in enumerate(connect.subprotocols):
            report.spelled(f"{key}.connect.subprotocols[{index}]", name, TOKEN, "one word")
    if channel.cursor is not None:
        scope.operation(f"{key}.cursor", channel.cursor)


def _check_transport(scope: Scope, key: str, channel: Channel) -> None:
    report, transport = scope.report, channel.transport
    for name in _REQUIRED[transport]:
        if not getattr(channel, name):
            report.problem(f"{key}.{name}", f"a {transport} channel requires it")
    for name, owner in _TRANSPORT_OF.items():
        if owner != transport and getattr(channel, name) is not None:
            report.problem(f"{key}.{name}", f"only a {owner} channel has it")
    if transport == "poll":
        report.warn(f"{key}.transport", "it has no effect: nothing polls")
    if transport == "socket" and channel.connect is None:
        report.warn(f"{key}.connect", "without it, this socket is described but cannot be opened")


def _check_reply(scope: Scope, key: str, reply: Reply, channel: Channel) -> None:
    report = scope.report
    report.warn(key, "it has no effect: a journey replies by calling the operation itself")
    for name, symbol in () if channel.payload_root else reply.bind.items():
        report.resolves(f"{key}.bind.{name}", symbol, channel.payload, "payload symbol")
    if not (operation := scope.operation(f"{key}.operation", reply.operation)):
        return
    inputs = {each.name: each.required for _, each in inputs_of(operation.params)}
    inputs |= {} if operation.params.body_schema is None else {"body": False}
    for name in reply.bind:
        report.resolves(f"{key}.bind.{name}", name, inputs, "input")
    if reply.result in reply.bind:
        report.problem(f"{key}.result", f"`bind` already fills {reply.result!r}")
    elif reply.result is not None:
        report.resolves(f"{key}.result", reply.result, inputs, "input")
    for name, required in inputs.items():
        if required and name not in (*reply.bind, reply.result):
            report.problem(f"{key}.bind", f"nothing fills the required input {name!r}")


def _check_hmac(scope: Scope, key: str, hmac: Hmac) -> None:
    report, used = scope.report, VARIABLE.findall(hmac.signed)
    scope.header(f"{key}.header", hmac.header)
    if (secret := scope.credential(f"{key}.secret", hmac.secret)) and secret.scheme != "signing":
        report.problem(f"{key}.secret", f"{secret.name!r} must have the scheme `signing`")
    for name in used:
        report.resolves(f"{key}.signed", name, _SIGNABLE, "placeholder")
    if not {"body", "sorted_form"} & set(used):
        report.problem(f"{key}.signed", "it must cover {body} or {sorted_form}")
    for name in ("timestamp", "tolerance") if report.was_read(f"{key}.signed") else ():
        if (getattr(hmac, name) is not None) != ("timestamp" in used):
            report.problem(f"{key}.{name}", "it is required exactly when `signed` has {timestamp}")
    if hmac.timestamp and hmac.timestamp.source != "header":
        report.problem(
            f"{key}.timestamp.source", "it must be `header`: the body is not yet trusted"
        )
    elif hmac.timestamp:
        scope.header(f"{key}.timestamp.name", hmac.timestamp.name)
    elif hmac.timestamp_format != "unix_seconds":
        report.warn(f"{key}.timestamp_format", "it has no effect without `timestamp`")
    if hmac.tolerance is not None and not 0 < hmac.window <= _LONGEST_WINDOW:
        report.problem(f"{key}.tolerance", "it must be like 300s or 5m, and at most 1h")
