"""Apps: a program's triggers, journeys and agents, run behind its channels."""

from flux.services.apps.app import App
from flux.services.apps.worker_app import fire, host_for

__all__ = ["App", "fire", "host_for"]
