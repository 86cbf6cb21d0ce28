"""Apps: a program's triggers, journeys and agents, run behind its channels."""

from flux.services.apps.app import App
from flux.services.apps.worker_app import fire, options_for

__all__ = ["App", "fire", "options_for"]
