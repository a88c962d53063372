"""What NVML says of a GPU's place in an NVSwitch fabric. This runs in a worker."""

import ctypes
from typing import Any, NamedTuple

import pynvml

_UNHEALTHY, _LIMITED_CAPACITY = 2, 3  # Values of the summary.
_DEGRADED_BANDWIDTH, _ROUTE_UNHEALTHY = 0, 4  # Where the mask's two-bit fields start.
_TRUE = 1


class FabricHealth(NamedTuple):
    """A GPU with no fabric has the defaults."""

    registering: bool = False
    fault: str | None = None
    limited: bool = False


def fabric_health(handle: Any, *, on_switch: bool) -> FabricHealth:
    try:
        info = _fabric_info(handle)
    except pynvml.NVMLError as error:
        unknown = f"NVML cannot say whether its fabric is healthy ({error})"
        return FabricHealth(fault=unknown if on_switch else None)
    if info is None or info.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return FabricHealth()
    if info.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
        return FabricHealth(registering=True)
    if info.status != pynvml.NVML_SUCCESS:
        why = pynvml.NVMLError(info.status)
        return FabricHealth(
            fault=f"it failed to join the fabric ({why}); read Fabric Manager's log"
        )
    summary, mask = getattr(info, "healthSummary", 0), getattr(info, "healthMask", 0)
    if summary == _UNHEALTHY or mask >> _ROUTE_UNHEALTHY & 0b11 == _TRUE:
        return FabricHealth(fault="the driver says that its NVLink fabric is unhealthy")
    degraded = mask >> _DEGRADED_BANDWIDTH & 0b11 == _TRUE
    return FabricHealth(limited=degraded or summary == _LIMITED_CAPACITY)


def _fabric_info(handle: Any) -> Any:
    """The newest structure that this driver fills in. The oldest has no health."""
    no_answer = (
        pynvml.NVML_ERROR_NOT_SUPPORTED,
        pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
        pynvml.NVML_ERROR_INVALID_ARGUMENT,
    )
    for ask, info in (
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v3_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v2_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t()),
    ):
        try:
            ask(handle, ctypes.byref(info))
        except pynvml.NVMLError as error:
            if error.value not in no_answer:
                raise
        else:
            return info
    return None
