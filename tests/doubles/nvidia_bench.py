"""Opens the NVIDIA backends on doubles, with a clock that tests set."""

from contextlib import AsyncExitStack

from extender.plugin.backends.base import Context
from extender.plugin.backends.fabric_manager.backend import FabricManagerBackend
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvml.backend import NvmlBackend
from extender.plugin.backends.nvml.settings import NvmlSettings
from tests.doubles.hgx import HgxDouble


class Bench(AsyncExitStack):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.now = 1000.0
        self.state_dir = folder / "state"
        self._folder, self._monkeypatch = folder, monkeypatch

    def server(self, *arguments, **options):
        self.hgx = HgxDouble(self._folder, *arguments, **options)
        self._monkeypatch.setenv("NVML_DOUBLE", str(self.hgx.nvml.folder))
        return self.hgx

    def fabric_manager(self, resource=None, **changes):
        settings = FabricManagerSettings(**self.hgx.fabric_manager_settings(**changes))
        return self._open(FabricManagerBackend, settings, resource)

    def nvml(self, **changes):
        return self._open(NvmlBackend, NvmlSettings(**self.hgx.nvml_settings(**changes)), None)

    def _open(self, kind, settings, resource):
        context = Context(
            node_name="hgx-1",
            resource=resource,
            state_dir=self.state_dir,
            clock=lambda: self.now,
            changed=lambda: None,
        )
        backend = kind(settings, context)
        self.push_async_callback(backend.close)
        return backend
