"""Validation of a connection's credentials and settings. An unusable value is never stored."""

from flux.exceptions import InvalidValue
from flux.values import Object, suggestion
from flux_connectors.calling.credentials import SHORTEST_CREDENTIAL, user_setting
from flux_connectors.definition import DEFAULT, Credential, Placed, Provider, Setting, fields_of
from flux_connectors.setting_values import check_setting
from flux_exchange.problems import Problem


def settings_of(provider: Provider) -> list[Setting]:
    """Its fields that are not credentials, and the user of a basic one that has no field."""
    fields = [each for each in provider.config if not each.binds.startswith("credential.")]
    users = [user_setting(provider, DEFAULT, it) for it in provider.auth if it.scheme == "basic"]
    return fields + [user for user in users if user not in fields]


def setting_of(provider: Provider, service: str, binds: str) -> Setting:
    known = {f"{each.service}/{each.binds}": each for each in settings_of(provider)}
    if (name := f"{service}/{binds}") not in known:
        raise Problem(422, error=f"{provider.id} has no such setting{suggestion(name, known)}")
    return known[name]


def check_value(provider: Provider, setting: Setting, value: str) -> None:
    if not _is_suppliable(provider, setting):
        raise Problem(422, error=f"{setting.binds} cannot be supplied through Exchange")
    try:
        check_setting(provider, setting, value)
    except InvalidValue as error:
        raise Problem(422, error=str(error)) from None


def check_credential(provider: Provider, name: str, value: str) -> None:
    declared = {each.name: each for each in provider.auth}
    if name not in declared:
        # The name is not repeated: it may be a secret in the wrong place.
        error = f"{provider.id} has no such credential; it has {', '.join(declared) or 'none'}"
    elif not provider.authority:
        error = f"{provider.id} declares no authority, so its credentials have no address"
    elif len(value) < SHORTEST_CREDENTIAL:
        error = f"{name} has under {SHORTEST_CREDENTIAL} characters, too few to redact"
    elif value != value.strip() or not value.isprintable():
        error = f"{name} holds a line break or a control character, or has a space at one end"
    elif _is_header(declared[name]) and not value.isascii():
        error = f"{name} is sent in a header, which can hold only ASCII"
    else:
        return
    raise Problem(422, error=error)


def described(provider: Provider, setting: Setting) -> Object:
    shown = ("name", "service", "label", "help", "required", "default", "example", "docs_url")
    entry = fields_of(setting, *shown)
    entry |= {"field": setting.binds, "suppliable": _is_suppliable(provider, setting)}
    choices = [fields_of(each, "value", "label") for each in setting.choices]
    return entry | ({"choices": choices} if choices else {})


def _is_suppliable(provider: Provider, setting: Setting) -> bool:
    host = str(provider.service(setting.service).base_url).split("://")[-1].partition("/")[0]
    is_whole_host = host == f"{{{setting.binds.removeprefix('endpoint.')}}}"
    is_bounded = bool(setting.choices) or setting.approval == "operator"
    return not setting.binds.startswith("oauth.") and (is_bounded or not is_whole_host)


def _is_header(credential: Credential) -> bool:
    scheme = credential.scheme
    return scheme == "bearer" or (isinstance(scheme, Placed) and scheme.header is not None)
