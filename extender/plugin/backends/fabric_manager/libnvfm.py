"""Calls Fabric Manager through libnvfm. This runs in a worker, and imports little."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, byref, c_uint32, c_void_p
from typing import Any, NamedTuple

from extender.plugin.backends.fabric_manager import abi
from extender.plugin.backends.nvidia.problem import Problem
from extender.records.pci import normalise_pci

GET_THE_LIBRARY = (
    "install Fabric Manager's development package (nvidia-fabricmanager-dev or -devel), "
    "or set library to its libnvfm.so.1"
)

_CONNECT_TIMEOUT_MS = 1000
_NO_ADDRESS = "0000:00:00.0"


class NoLibrary(Problem):
    pass


class WrongMode(Problem):
    pass


class Unreachable(Problem):
    pass


class NotReady(Problem):
    """Starting, or waiting for the list of active partitions: the codes do not say which."""


class Table(NamedTuple):
    partitions: dict[int, tuple[int, ...]]  # Module ids by partition id.
    active: frozenset[int]
    modules: dict[str, int]  # By PCI address. Hopper and later leave the addresses out.


class Look(NamedTuple):
    table: Table
    unsupported: dict[int, tuple[int, ...]]
    failed_gpus: dict[str, tuple[int, ...]]  # NVLink ports by PCI address.
    failed_switches: dict[str, tuple[int, ...]]


class Nvfm:
    """Each operation has a connection of its own, so a restart of the service leaves none stale."""

    def __init__(self, library: str, address: str) -> None:
        self._address = address
        try:
            self._library = CDLL(library)
            code = self._library.fmLibInit()
        except (OSError, AttributeError) as error:
            raise NoLibrary(f"cannot load libnvfm ({error})", GET_THE_LIBRARY) from None
        if code not in (abi.SUCCESS, abi.IN_USE):  # The second means "already initialised".
            cause = f"libnvfm does not initialise ({abi.explain(code)})"
            raise NoLibrary(cause, "check that it is of the same driver branch as Fabric Manager")

    def active(self) -> frozenset[int]:
        with self._connection() as handle:
            return self._table(handle).active

    def look(self) -> Look:
        unsupported, failed = abi.versioned(abi.UnsupportedList), abi.versioned(abi.FailedDevices)
        with self._connection() as handle:
            table = self._table(handle)
            for query, answer in [
                (self._library.fmGetUnsupportedFabricPartitions, unsupported),
                (self._library.fmGetNvlinkFailedDevices, failed),
            ]:
                # After a restart with partitions intact, the service has no record of failures.
                if (code := query(handle, byref(answer))) != abi.NOT_SUPPORTED:
                    self._check(code)
        return Look(
            table,
            {
                each.id: tuple(each.modules[: each.count])
                for each in unsupported.items[: unsupported.count]
            },
            _failed_ports(failed.gpus[: failed.gpu_count]),
            _failed_ports(failed.switches[: failed.switch_count]),
        )

    def switch(self, partition: int, on: bool) -> tuple[int, Table]:
        """The code, and the table afterwards. Only the table tells "done" from "refused"."""
        library = self._library
        change = library.fmActivateFabricPartition if on else library.fmDeactivateFabricPartition
        with self._connection() as handle:
            table = self._table(handle)
            if (partition in table.active) == on:
                return abi.SUCCESS, table
            code = change(handle, c_uint32(partition))
            if code in (abi.DISCONNECTED, abi.NOT_CONFIGURED, abi.NOT_READY):
                self._check(code)
            return code, self._table(handle)

    def resume(self, active: list[int]) -> None:
        listed = abi.versioned(abi.ActivatedList, count=len(active), ids=tuple(active))
        with self._connection() as handle:
            if self._library.fmSetActivatedFabricPartitions(handle, byref(listed)) != abi.SUCCESS:
                self._table(handle)  # A service that answers this was not waiting for the list.

    @contextmanager
    def _connection(self) -> Iterator[c_void_p]:
        handle, (kind, address) = c_void_p(), _endpoint(self._address)
        fields = {
            "address": address.encode(),
            "timeout_ms": _CONNECT_TIMEOUT_MS,
            "is_unix_socket": kind == abi.UNIX,
        }
        newer = abi.versioned(abi.ConnectV2, address_type=kind, **fields)
        code = self._library.fmConnect(byref(newer), byref(handle))
        if code == abi.VERSION_MISMATCH:
            if kind == abi.VSOCK:
                raise Problem("this libnvfm has no vsock", "use driver branch 580 or later, or TCP")
            older = abi.versioned(abi.ConnectV1, **fields)
            code = self._library.fmConnect(byref(older), byref(handle))
        self._check(code)
        try:
            yield handle
        finally:
            self._library.fmDisconnect(handle)

    def _table(self, handle: c_void_p) -> Table:
        listed = abi.versioned(abi.PartitionList)
        self._check(self._library.fmGetSupportedFabricPartitions(handle, byref(listed)))
        partitions = listed.items[: listed.count]
        gpus = {each.id: each.gpus[: each.count] for each in partitions}
        bus_ids = {gpu.bus_id: gpu.module for members in gpus.values() for gpu in members}
        return Table(
            {number: tuple(gpu.module for gpu in members) for number, members in gpus.items()},
            frozenset(each.id for each in partitions if each.is_active),
            {pci: module for bus_id, module in bus_ids.items() if (pci := _address(bus_id))},
        )

    def _check(self, code: int) -> None:
        if code != abi.SUCCESS:
            raise _problem(f"Fabric Manager at {self._address}", code)


def _endpoint(address: str) -> tuple[int, str]:
    """The address's type, and its text as libnvfm wants it. For TCP that is an IPv4 address."""
    if address.startswith("/"):
        return abi.UNIX, address
    if address.startswith("vsock:"):
        return abi.VSOCK, address.removeprefix("vsock:")
    host, colon, port = address.partition(":")
    try:
        return abi.INET, f"{socket.gethostbyname(host)}{colon}{port}"
    except (OSError, UnicodeError) as error:
        cause = f"Fabric Manager's host {host} has no IPv4 address ({error})"
        raise Problem(cause, "correct the address setting") from None


def _problem(service: str, code: int) -> Problem:
    match code:
        case abi.NOT_CONFIGURED | abi.NOT_READY:
            return NotReady(
                f"{service} is starting, or waits for the list of active partitions",
                "if this lasts, read its log",
            )
        case abi.NOT_SUPPORTED:
            return WrongMode(
                f"{service} is not in Shared NVSwitch mode",
                "set FABRIC_MODE=1 in fabricmanager.cfg, or else use the nvml backend",
            )
        case abi.DISCONNECTED:
            return Unreachable(
                f"cannot reach {service}",
                "start nvidia-fabricmanager and check the address setting; TCP needs hostNetwork",
            )
        case abi.UNINITIALISED:
            return Problem(
                f"{service} does not serve its API there",
                "use FM_CMD_UNIX_SOCKET_PATH as the address, not UNIX_SOCKET_PATH",
            )
        case abi.BAD_PARAMETER:
            return Problem(f"libnvfm cannot address {service}", "correct the address setting")
    return Problem(
        f"{service} failed a query ({abi.explain(code)})",
        "read its log, and check that libnvfm is of the same driver branch",
    )


def _address(bus_id: bytes) -> str | None:
    pci = normalise_pci(bus_id.decode(errors="replace"))
    return None if pci == _NO_ADDRESS else pci


def _failed_ports(devices: list[Any]) -> dict[str, tuple[int, ...]]:
    return {
        pci: tuple(each.ports[: each.count]) for each in devices if (pci := _address(each.bus_id))
    }
