"""The `ascend` section of the plugin's settings."""

from pathlib import Path

from extender.runtime.settings import Seconds, Section


class AscendSettings(Section):
    npu_smi: Path | None = None
    """The npu-smi executable. By default, the driver's usual places and then PATH."""

    dev_dir: Path = Path("/dev")
    """Where the plugin sees the host's davinci device nodes."""

    runtime: bool = True
    """Whether pods run under the Ascend Docker Runtime. If not, they get device nodes."""

    device_share: bool = False
    """Switch device sharing on, and withhold each chip until its switch has succeeded."""

    tick: Seconds = 10.0
    """The time between looks at the chips."""

    timeout: Seconds = 30.0
    """A call of npu-smi is killed after this long."""
