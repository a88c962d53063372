"""The `fabric_manager` section of the plugin's settings."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from extender.plugin.backends.nvidia.settings import Extra, NvidiaSettings

Runtime = Literal["kata", "kubevirt", "container"]
_Address = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]{1,255}$")]


class FabricManagerSettings(NvidiaSettings):
    runtime: Runtime = "kata"
    """What uses the GPUs. It decides the device ids, the usual resource name and the replies."""
    address: _Address = "127.0.0.1:6666"
    """Fabric Manager's API: HOST, HOST:PORT, vsock:CID:PORT, or the path of a Unix socket."""
    library: str = "libnvfm.so.1"
    """The path of libnvfm, or a name to search the host's library folders for."""
    module_map: Path | None = None
    """A file, or a folder of files, that gives each PCI address its module id."""
    read_registers: bool = False
    """Read the module ids of idle Hopper GPUs from their registers, where nothing else has them."""

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.address.startswith("vsock:") and not re.fullmatch(r"vsock:\d+:\d+", self.address):
            raise ValueError(f"{self.address!r} is not a vsock address; write vsock:CID:PORT")
        for_containers = self.gds or self.mofed or self.gdrcopy or self.imex_channels
        if self.runtime != "container" and (for_containers or self.extra != Extra()):
            raise ValueError(
                f"a {self.runtime} VM cannot be given extra, gds, mofed, gdrcopy or imex_channels; "
                "remove them, or set runtime to container"
            )
        return self
