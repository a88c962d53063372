"""The settings that both NVIDIA backends have."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from extender.plugin.backends.base import Mount
from extender.runtime.settings import Names, Numbers, Seconds, Section

OPERATOR_TOOLKIT = Path("/usr/local/nvidia/toolkit")
_CDI_KIND = r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*"

_OPERATOR_DEFAULTS = {
    "host_root": "/",
    "nvidia_ctk": OPERATOR_TOOLKIT / "nvidia-ctk",
    "injection": "cdi",
    # The kubelet remembers the CDI names that NVIDIA's plugin gave to pods, also over a reboot.
    "cdi_kind": "k8s.device-plugin.nvidia.com/gpu",
}


def parse_mount(text: str) -> Mount:
    parts = [part.strip() for part in text.split(":")]
    mode = parts.pop() if parts[-1] in ("ro", "rw") else "ro"
    if len(parts) not in (1, 2) or not all(part.startswith("/") for part in parts):
        raise ValueError(f"{text!r} is not a mount; write /HOST/PATH[:/CONTAINER/PATH][:rw]")
    return Mount(parts[0], parts[-1], read_only=mode == "ro")


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError(f"{str(path)!r} is a path on the host, so it must start with /")
    return path


HostPath = Annotated[Path, AfterValidator(_absolute)]


class Extra(Section):
    variables: dict[str, str] = Field(default={})
    """Environment variables that every GPU container gets."""
    device_nodes: Names = ()
    """Device nodes that every GPU container gets. A name may end in *, as /dev/infiniband/umad*."""
    mounts: Names = ()
    """Mounts that every GPU container gets, as HOST or HOST:CONTAINER. Add :rw to allow writes."""
    cdi_devices: Names = ()
    """CDI devices that every GPU container gets, each as VENDOR/CLASS=NAME."""

    @model_validator(mode="after")
    def _entries_are_well_formed(self) -> Self:
        for mount in self.mounts:
            parse_mount(mount)
        for node in self.device_nodes:
            if not re.fullmatch(r"/dev(/\w[\w.:+-]*)*/(\w[\w.:+-]*\*?|\*)", node):
                raise ValueError(f"{node!r} is not a device node; write /dev/NAME or /dev/NAME*")
        for device in self.cdi_devices:
            if not re.fullmatch(rf"{_CDI_KIND}=[\w.:-]+", device):
                raise ValueError(f"{device!r} is not a CDI device; write VENDOR/CLASS=NAME")
        if "NVIDIA_VISIBLE_DEVICES" in self.variables:
            raise ValueError("the plugin sets NVIDIA_VISIBLE_DEVICES itself; remove it here")
        return self


class NvidiaSettings(Section):
    tick: Seconds = 5.0
    """How often the hardware is looked at."""
    call_timeout: Seconds = 20.0
    """How long to wait for one of NVIDIA's libraries or tools, which have no deadline."""

    gpu_operator: bool = False
    """Use the GPU Operator's driver and toolkit. It makes `cdi` the default of `injection`."""
    driver_root: HostPath = Path("/")
    """The host's folder that the driver is installed under. The GPU Operator says so itself."""
    nvml_library: str = "libnvidia-ml.so.1"
    """NVML's path, or a name to search the host's library folders for."""

    injection: Literal["variable", "cdi", "device-nodes", "volume-mounts"] = "variable"
    """How a plain container is given its GPUs."""
    verify_injection: bool = True
    """With `host_root`, offer no GPU that the host's files show a container would not get."""
    cdi_kind: str = Field(default="nvidia.com/gpu", pattern=f"^{_CDI_KIND}$")
    """The kind of the GPUs' CDI names. With `gpu_operator`, that of NVIDIA's device plugin."""
    nvidia_ctk: HostPath | None = None
    """The host's nvidia-ctk, with which the plugin then keeps the GPUs' CDI spec up to date."""

    gds: bool | None = None
    """Give containers GPUDirect Storage. By default, if the GPU Operator has loaded nvidia_fs."""
    mofed: bool | None = None
    """Give containers the RDMA devices. By default, if the GPU Operator has loaded nvidia_fs."""
    gdrcopy: bool | None = None
    """Give containers GDRCopy. By default, if the GPU Operator has loaded gdrdrv."""
    imex_channels: Numbers = ()
    """The IMEX channels that containers get, for NVLink between nodes."""
    extra: Extra = Extra()

    ignored_xids: Numbers = (13, 31, 43, 45, 68, 94)
    """Xid errors that withhold a GPU only if the driver then asks for a reset."""
    xid_quiet_period: Seconds = 600.0
    """How long a GPU stays withheld after a critical Xid error that needs no reset."""
    withhold_limited_fabric: bool = False
    """Also withhold a GPU whose NVLink fabric works, but with limited capacity."""

    host_root: Path | None = None
    """Where the plugin sees the host's /, to find libraries and to check `injection`."""
    sys_root: Path = Path("/sys")
    """Where the plugin sees the host's /sys."""
    dev_root: Path = Path("/dev")
    """Where the plugin sees the host's /dev."""
    proc_root: Path = Path("/proc")
    """Where the plugin sees the host's /proc."""
    cdi_dir: Path = Path("/var/run/cdi")
    """The host's folder of CDI specs. The plugin writes its own there."""

    @field_validator("imex_channels")
    @classmethod
    def _channels_count_from_zero(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if min(channels, default=0) < 0:
            raise ValueError("channels are numbered from 0; for none, give an empty list")
        return channels

    @model_validator(mode="before")
    @classmethod
    def _defaults_under_the_operator(cls, given: Any) -> Any:
        with suppress(ValidationError):  # The field itself reports a bad value.
            if isinstance(given, dict) and TypeAdapter(bool).validate_python(
                given.get("gpu_operator", False)
            ):
                return _OPERATOR_DEFAULTS | given
        return given

    @property
    def generates_cdi_spec(self) -> bool:
        return self.injection == "cdi" and self.nvidia_ctk is not None
