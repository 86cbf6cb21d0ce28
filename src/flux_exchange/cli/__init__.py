"""`flux exchange`."""

import click

from flux_exchange.cli.accounts import account, executions
from flux_exchange.cli.channels import channel
from flux_exchange.cli.connections import connection
from flux_exchange.cli.grants import grant
from flux_exchange.cli.keys import key
from flux_exchange.cli.login import login, logout
from flux_exchange.cli.serve import serve
from flux_exchange.cli.workflows import workflow

exchange = click.Group(
    "exchange",
    [serve, key, login, logout, connection, grant, account, channel, workflow, executions],
    help="Run and operate Exchange, which holds the credentials.",
)
