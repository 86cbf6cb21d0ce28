"""Decides whether a call's command runs in the sandbox."""

from flux.envelope.operation import Call


def is_confined(call: Call) -> bool:
    return call.run.settings.confinement(unattended=call.grant.unattended) is not None
