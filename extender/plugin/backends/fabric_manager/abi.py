"""The structures and return codes of libnvfm. They are the same in every driver branch."""

from ctypes import Structure, c_char, c_uint32, sizeof
from typing import Any, TypeVar

MOST_GPUS = 16
MOST_PARTITIONS = 64

INET, UNIX, VSOCK = 1, 2, 3

SUCCESS = 0
BAD_PARAMETER = -1
NOT_SUPPORTED = -3
UNINITIALISED = -4
VERSION_MISMATCH = -6
IN_USE = -7
NOT_CONFIGURED = -8
DISCONNECTED = -9
NOT_READY = -22

_MEANINGS = {
    BAD_PARAMETER: "bad parameter",
    -2: "unspecified error, see syslog",
    NOT_SUPPORTED: "not supported in this mode",
    UNINITIALISED: "not initialised",
    -5: "a GPU or switch timed out",
    VERSION_MISMATCH: "version mismatch",
    IN_USE: "in use",
    NOT_CONFIGURED: "not configured yet",
    DISCONNECTED: "no connection",
    -10: "NVLink training failed",
    -11: "bad resource",
    -12: "resource in use",
    -15: "resource not ready",
    -17: "partition in use",
    -18: "partition not in use",
    NOT_READY: "not ready",
    -24: "a GPU is used in another partition",
    -25: "miswired trunk links",
    -26: "too few trunk links",
    -27: "switches are missing",
    -28: "network configuration error",
    -29: "route programming failed",
}


def explain(code: int) -> str:
    return f"{_MEANINGS.get(code, 'error')}, code {code}"


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names]


_IDENTITY = [("uuid", c_char * 80), ("bus_id", c_char * 32)]
_CONNECT = [*_words("version"), ("address", c_char * 256), *_words("timeout_ms", "is_unix_socket")]


class ConnectV1(Structure):
    _fields_ = _CONNECT


class ConnectV2(Structure):
    _fields_ = (*_CONNECT, *_words("address_type"))


class GpuInfo(Structure):
    _fields_ = (*_words("module"), *_IDENTITY, *_words("links", "most_links", "line_rate"))


class PartitionInfo(Structure):
    _fields_ = (*_words("id", "is_active", "count"), ("gpus", GpuInfo * MOST_GPUS))


class PartitionList(Structure):
    _fields_ = (*_words("version", "count", "most"), ("items", PartitionInfo * MOST_PARTITIONS))


class ActivatedList(Structure):
    _fields_ = (*_words("version", "count"), ("ids", c_uint32 * MOST_PARTITIONS))


class FailedDevice(Structure):
    _fields_ = (*_IDENTITY, *_words("count"), ("ports", c_uint32 * 64))


class FailedDevices(Structure):
    _fields_ = (
        *_words("version", "gpu_count", "switch_count"),
        ("gpus", FailedDevice * MOST_GPUS),
        ("switches", FailedDevice * 12),
    )


class UnsupportedInfo(Structure):
    _fields_ = (*_words("id", "count"), ("modules", c_uint32 * MOST_GPUS))


class UnsupportedList(Structure):
    _fields_ = (*_words("version", "count"), ("items", UnsupportedInfo * MOST_PARTITIONS))


Versioned = TypeVar("Versioned", bound=Structure)


def versioned(kind: type[Versioned], **fields: Any) -> Versioned:
    """Outputs need the version word too. The partition list, named v2 in C, has revision 1."""
    revision = 2 if kind is ConnectV2 else 1
    return kind(version=sizeof(kind) | revision << 24, **fields)
