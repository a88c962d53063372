"""Opens the backend that the settings name, for the plugin and for doctor."""

import time
from collections.abc import Callable
from importlib import import_module

from extender.plugin.backends.base import Backend, Context
from extender.plugin.settings import PluginSettings
from extender.runtime.errors import UserError


def open_backend(settings: PluginSettings, changed: Callable[[], None]) -> Backend:
    package = settings.backend.replace("-", "_")
    if settings.topology and package != "file":
        raise UserError(f"--topology is for the file backend; {settings.backend} finds its own")
    section = settings.topology if package == "file" else getattr(settings, package)
    context = Context(
        node_name=settings.node_name,
        resource=settings.resource,
        state_dir=settings.state_dir,
        clock=time.time,
        changed=changed,
    )
    module = import_module(f"extender.plugin.backends.{package}.backend")
    backend: Backend = module.open_backend(section, context)
    return backend
