"""The `fabric_manager` section of the plugin's settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints

from extender.plugin.backends.nvidia.settings import NvidiaSettings

Runtime = Literal["kata", "kubevirt", "container"]
_Address = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]{1,255}$")]


class FabricManagerSettings(NvidiaSettings):
    runtime: Runtime = "kata"
    """What uses the GPUs. It decides the device ids, the usual resource name and the replies."""
    address: _Address = "127.0.0.1:6666"
    """Fabric Manager's API: HOST, HOST:PORT, or the absolute path of a Unix socket."""
    library: str = "libnvfm.so.1"
    """The name or path of libnvfm, which comes with Fabric Manager's development package."""
    module_map: Path | None = None
    """A file, or a folder of files, that gives each PCI address its module id."""
    read_registers: bool = False
    """Read the module ids of idle Hopper GPUs from their registers, where nothing else has them."""
