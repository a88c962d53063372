"""The settings that both NVIDIA backends have."""

from pathlib import Path
from typing import Literal

from extender.runtime.settings import Numbers, Seconds, Section


class NvidiaSettings(Section):
    tick: Seconds = 5.0
    """How often the hardware is looked at."""
    call_timeout: Seconds = 20.0
    """How long to wait for one of NVIDIA's libraries, which have no deadline of their own."""

    nvml_library: str = "libnvidia-ml.so.1"
    """The name or path of NVML, which comes with the NVIDIA driver."""
    injection: Literal["variable", "cdi", "device-nodes"] = "variable"
    """How a plain container is given its GPUs."""
    ignored_xids: Numbers = (13, 31, 43, 45, 68, 109)
    """Xid errors that applications cause, and that say nothing about the GPU's health."""
    xid_quiet_period: Seconds = 600.0
    """How long a GPU stays withheld after a critical Xid error that needs no reset."""

    sys_root: Path = Path("/sys")
    """Where the plugin sees the host's /sys."""
    dev_root: Path = Path("/dev")
    """Where the plugin sees the host's /dev."""
    proc_root: Path = Path("/proc")
    """Where the plugin sees the host's /proc."""
    cdi_dir: Path = Path("/var/run/cdi")
    """The host's folder of CDI specs. The one for Kata is written there."""
