"""The flags of `flux serve` that bear on approvals. Each sets its field of `ServerSettings`."""

import click

from flux.surfaces.cli.options import Handler

_FLAGS = (
    click.option(
        "--oidc-client-id", metavar="ID", help="The approvals page's, if it is not the audience."
    ),
    click.option("--second-approver", is_flag=True, help="Nobody approves their own requests."),
    click.option(
        "--approval-expiry-secs", type=float, help="Refuse an approval that has waited so long."
    ),
    click.option("--approval-webhook", metavar="URL", help="Post a signed notice of each request."),
)


def approval_flags(handler: Handler) -> Handler:
    for flag in reversed(_FLAGS):
        handler = flag(handler)
    return handler
