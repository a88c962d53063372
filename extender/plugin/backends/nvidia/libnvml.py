"""Reads GPUs through NVML. This runs in a worker, and imports little."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from extender.plugin.backends.nvidia.fabric_health import FabricHealth, fabric_health
from extender.plugin.backends.nvidia.problem import Problem
from extender.records.pci import normalise_pci

SWITCH = "switch"
FELL_OFF = "it has fallen off the bus"
UNREACHABLE = "NVML cannot reach it"
RECOVER_IMEX = "the driver says that its IMEX domain must be recovered; restart nvidia-imex"

_NEEDS_RESET = "the driver says that it needs a reset"
_NEEDS_REBOOT = "the driver says that the node needs a reboot"
_FATAL = {pynvml.NVML_ERROR_GPU_IS_LOST: FELL_OFF, pynvml.NVML_ERROR_RESET_REQUIRED: _NEEDS_RESET}
_RECOVERY_ACTION_FIELD = 230
_RECOVERY_ACTIONS = {
    1: _NEEDS_RESET,
    2: _NEEDS_REBOOT,
    3: "the driver says that its peer-to-peer traffic must be drained",
    4: _NEEDS_RESET,
    5: RECOVER_IMEX,
    6: "the driver says that it needs a bus reset",
    7: _NEEDS_REBOOT,
}
_LINK_STATE_FIELD = 165
_LINK_UP = (1, 2)  # Active, or asleep to save power. One in state 3 is active but carries nothing.
_MOST_EVENTS = 256


class Reading(NamedTuple):
    """What is cheap to ask."""

    uuid: str
    pci: str
    module: int | None = None
    minor: int | None = None
    busy: bool = False
    fault: str | None = None
    mig: bool = False

    @property
    def reachable(self) -> bool:
        return self.fault not in (FELL_OFF, UNREACHABLE)


class Details(NamedTuple):
    """What takes the driver many calls."""

    links: tuple[str, ...] = ()  # For each NVLink that is up: SWITCH, or the peer's PCI address.
    fabric: FabricHealth = FabricHealth()
    fault: str | None = None


class Poll(NamedTuple):
    gpus: list[Reading]
    details: dict[str, Details]
    xids: list[tuple[str, int]]


class Nvml:
    def __init__(self, library: str) -> None:
        try:
            # pynvml asks for the library by its soname, and is then given this one.
            self._library = ctypes.CDLL(library)
        except OSError as error:
            raise Problem(
                f"cannot load NVML ({error})",
                "install the NVIDIA driver, or set nvml_library to its libnvidia-ml.so.1",
            ) from None
        self._handles: dict[str, Any] | None = None
        self._events: Any = None
        self._polled = False

    def poll(self, *, detailed: bool, afresh: bool, hold: bool) -> Poll:
        """NVML lists the GPUs of the time it was opened, and reports Xids only while it is open."""
        xids = self._xids()
        detailed = detailed or not self._polled  # What the last library said may no longer hold.
        if afresh:
            self.release()
        try:
            handles = self._open(listen=hold)
            gpus = [gpu for uuid, handle in handles.items() if (gpu := _reading(uuid, handle))]
            self._polled = True
            asked = handles if detailed or xids else {}
            return Poll(gpus, {uuid: _details(handle) for uuid, handle in asked.items()}, xids)
        finally:
            if not hold:
                self.release()

    def busy(self) -> set[str]:
        held = self._handles is not None
        try:
            return {uuid for uuid, handle in self._open(listen=False).items() if _busy(handle)}
        finally:
            if not held:
                self.release()

    def release(self) -> None:
        if self._events is not None:
            _optional(pynvml.nvmlEventSetFree, self._events)
        if self._handles is not None:
            _optional(pynvml.nvmlShutdown)
        self._handles = self._events = None

    def _open(self, *, listen: bool) -> dict[str, Any]:
        if self._handles is None:
            try:
                pynvml.nvmlInitWithFlags(pynvml.NVML_INIT_FLAG_NO_GPUS)
                self._handles = {}
                count = pynvml.nvmlDeviceGetCount()
            except pynvml.NVMLError as error:
                self.release()
                raise Problem(
                    f"NVML does not start ({error})", "check that nvidia-smi works on the node"
                ) from None
            for index in range(count):
                with suppress(pynvml.NVMLError):  # A lost GPU must not hide the others.
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    self._handles[pynvml.nvmlDeviceGetUUID(handle)] = handle
        if listen and self._events is None:
            self._events = _optional(pynvml.nvmlEventSetCreate)
            kind = pynvml.nvmlEventTypeXidCriticalError
            for handle in self._handles.values():
                _optional(pynvml.nvmlDeviceRegisterEvents, handle, kind, self._events)
        return self._handles

    def _xids(self) -> list[tuple[str, int]]:
        if self._events is None or self._handles is None:
            return []
        uuids = {_identity(handle): uuid for uuid, handle in self._handles.items()}
        xids = []
        for _ in range(_MOST_EVENTS):
            if (event := _optional(pynvml.nvmlEventSetWait, self._events, 0)) is None:
                break
            if uuid := uuids.get(_identity(event.device)):
                xids.append((uuid, event.eventData))
        return xids


def _identity(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _optional(ask: Callable[..., Any], *arguments: Any) -> Any:
    """None for a question that this GPU or driver has no answer to."""
    try:
        return ask(*arguments)
    except pynvml.NVMLError:
        return None


def _address(pci_info: Any) -> str:
    return (normalise_pci(pci_info.busId) if pci_info else None) or ""


def _reading(uuid: str, handle: Any) -> Reading | None:
    if not (pci := _address(_optional(pynvml.nvmlDeviceGetPciInfo, handle))):
        return None
    mig = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    return Reading(
        uuid,
        pci,
        module=_optional(pynvml.nvmlDeviceGetModuleId, handle) or None,
        minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        busy=_busy(handle),
        fault=_fault(handle),
        mig=bool(mig and mig[0]),
    )


def _busy(handle: Any) -> bool:
    """By contexts, since monitoring agents keep /dev/nvidiaN open all the time."""
    return bool(
        _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
        or _optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
    )


def _fault(handle: Any) -> str | None:
    try:
        (action,) = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
    except pynvml.NVMLError as error:
        return _FATAL.get(error.value)
    if action.nvmlReturn != pynvml.NVML_SUCCESS:
        return _FATAL.get(action.nvmlReturn)
    if code := action.value.uiVal:
        return _RECOVERY_ACTIONS.get(code, f"the driver asks for recovery action {code}")
    return None


def _details(handle: Any) -> Details:
    peers = tuple(filter(None, (_peer(handle, link) for link in _links_up(handle))))
    return Details(peers, fabric_health(handle, on_switch=SWITCH in peers), _memory_fault(handle))


def _links_up(handle: Any) -> list[int]:
    links = range(pynvml.NVML_NVLINK_MAX_LINKS)
    asked = [(_LINK_STATE_FIELD, link) for link in links]
    fields = _optional(pynvml.nvmlDeviceGetFieldValues, handle, asked) or ()
    states = {f.scopeId: f.value.uiVal for f in fields if f.nvmlReturn == pynvml.NVML_SUCCESS}
    # The older call knows only "enabled" and "disabled".
    states = states or {n: _optional(pynvml.nvmlDeviceGetNvLinkState, handle, n) for n in links}
    return [link for link, state in states.items() if state in _LINK_UP]


def _peer(handle: Any, link: int) -> str:
    kind = _optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
    if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
        return SWITCH
    return _address(_optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link))


def _memory_fault(handle: Any) -> str | None:
    try:
        *_, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    except pynvml.NVMLError as error:
        return _FATAL.get(error.value)
    if failed:
        return "a faulty memory row could not be remapped"
    return "it needs a reset to remap a faulty memory row" if pending else None
