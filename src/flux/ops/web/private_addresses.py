"""A person's approval as the grant for one call to a private address. `--yes` never grants.

A name is not resolved before its call is approved, since the look-up itself tells a server of it.
"""

import re

from flux.envelope.operation import Call
from flux.envelope.policy import Verdict, for_a_person
from flux.envelope.services import RunServices
from flux.exceptions import RunError
from flux.journal.journal import Journal
from flux.net.urls import Url, as_address, is_listed, is_loopback, parse_url
from flux.values import Object

_RESOLVED = re.compile(r" is at (\S+), which is not a public address")
"""The guard's refusal. From a remote system it comes as text."""
_OWN_SERVER = Verdict("allow", "auto mode: the server is in this session's sandbox")


async def refine(run: RunServices, arguments: Object, verdict: Verdict) -> Verdict:
    """The verdict, or one that needs a person if the address is private as it is written."""
    url = parse_url(arguments["url"])
    if not _is_private(url.host) or _has_grant(run, url):
        return verdict
    if is_loopback(url.host) and await run.system.serves(run.journal.session, url.port):
        is_auto = run.gate.policy.mode == "auto" and verdict.rule.startswith("default:")
        return _OWN_SERVER if is_auto else verdict
    would_ask = verdict.decision == "ask" and not run.approvals.assume_yes
    if not (would_ask or run.approvals.has_approver):
        return verdict  # The guard refuses it, and names the setting.
    return for_a_person(f"{url.authority} is a private address")


def grants_for(call: Call, url: Url) -> tuple[str, ...]:
    """What may be private in one of the call's requests. An approval covers only its own origin."""
    grants = call.run.settings.grants_at(url.origin, url.host)
    if not _is_own(call, url):
        return grants
    if call.verdict.needs_person and call.grant.how == "person":
        return (*grants, url.host)
    return (*grants, *call.run.journal.view(_approved).get(call.site.step, ()))


async def ask_for_grant(call: Call, url: Url, refusal: RunError) -> bool:
    """Whether a person lets the call go on, now that its host has proved to be private."""
    found = _RESOLVED.search(str(refusal))
    if not (found and _is_own(call, url)) or call.run.gate.policy.mode == "plan":
        return False
    if is_listed(url.host, grants := grants_for(call, url)) or is_listed(found[1], grants):
        return False  # It is a remote system's own bounds that refuse.
    verdict = for_a_person(f"{url.host} is at {found[1]}, a private address")
    action = call.run.gate.action_of(call, verdict)
    receipt = await call.run.approvals.ask_during(call, found[1], call.operation, action)
    if not (receipt and receipt.approved):
        return False
    call.run.journal.view(_approved).setdefault(call.site.step, []).append(found[1])
    return True


def _approved(journal: Journal) -> dict[str, list[str]]:
    """A view of the run: the addresses that a person approved during each step."""
    return {}


def _is_own(call: Call, url: Url) -> bool:
    return url.origin == parse_url(call.arguments["url"]).origin


def _is_private(host: str) -> bool:
    """This chooses only whom to ask. It is the guard that vets an address."""
    address = as_address(host)
    return not address.is_global if address else host.rpartition(".")[2] == "localhost"


def _has_grant(run: RunServices, url: Url) -> bool:
    grants = run.settings.grants_at(url.origin, url.host)
    names = [url.host] if as_address(url.host) else [url.host, "127.0.0.1"]
    return any(is_listed(name, grants) for name in names)
