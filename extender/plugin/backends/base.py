"""The contract between the plugin and a kind of hardware.

A backend describes and obeys; the plugin decides. The plugin calls every method from its one
event loop, so a backend does its blocking work in a thread or a child process, under a deadline
of its own. `discover` is never called twice at once.

Each backend is a package with a module `settings`, which defines its section of the plugin's
settings, and a module `backend`, which defines `open_backend(settings, context) -> Backend`.
Only the chosen backend's `backend` module is imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from extender.records.topology import Topology
from extender.runtime.loops import Clock, Transient


@dataclass(frozen=True, kw_only=True)
class Context:
    node_name: str
    resource: str | None  # The operator's choice; None for the backend's usual name.
    state_dir: Path  # Outlasts reboots. It may not exist yet.
    clock: Clock
    changed: Callable[[], None]  # Asks for a call of `discover` now rather than at the next tick.


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """One look at the hardware. A fault is part of the answer, never an exception."""

    topology: Topology | None
    """A faulty device stays listed, so that no id shifts. None, with `blocked`, if unknown."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Device id to reason, for as long as the cause lasts: faulty, busy or not yet prepared."""
    busy: frozenset[str] = frozenset()
    """Those of `withheld` that have no fault. Flap damping never delays their return."""
    open: frozenset[str] = frozenset()
    """The devices that some process has open, where that can be seen. `still_open` confirms."""
    unavailable: Mapping[int, str] = field(default_factory=dict)
    blocked: str | None = None


class Mount(NamedTuple):
    host_path: str
    container_path: str
    read_only: bool = True


@dataclass(frozen=True, kw_only=True)
class ContainerEdits:
    """What a container needs in order to use its devices. The plugin adds FABRICFIT_DEVICES."""

    variables: Mapping[str, str] = field(default_factory=dict)
    device_nodes: Sequence[str] = ()
    host_paths: Mapping[str, str] = field(default_factory=dict)
    """Where the host has those of `device_nodes` that it keeps under another path."""
    permissions: str = "rw"
    cdi_devices: Sequence[str] = ()
    mounts: Sequence[Mount] = ()


class FabricAway(Transient):
    """The fabric's service is unreachable, starting or slow. The call may still take effect."""


class AwaitingResume(FabricAway):
    """The service may have restarted with its partitions intact, and wants `Fabric.resume`."""


class PartitionFault(Transient):
    """The service answered, but the partition did not reach the wanted state."""


class Fabric(Protocol):
    """Switches partitions on and off. Calls may overlap; the implementation serialises them.

    Any call may raise FabricAway. Both switches are idempotent and judge by reading the state
    back. The service never displaces a partition: deactivate the overlapping ones first.
    """

    async def active(self) -> frozenset[int]: ...

    async def activate(self, partition: int) -> None: ...

    async def deactivate(self, partition: int) -> None: ...

    async def resume(self, active: Collection[int]) -> None:
        """Tell a restarted service which partitions were active. Those left out lose NVLink."""


class Backend(ABC):
    fabric: Fabric | None = None
    """None where sets need no activation."""

    tick: float = 5.0
    """Seconds between calls of `discover`."""

    @abstractmethod
    async def discover(self) -> Discovery: ...

    @abstractmethod
    def container_edits(self, devices: Sequence[str]) -> ContainerEdits:
        """From what `discover` last saw, with no I/O: the kubelet's main loop is waiting."""

    async def still_open(self, devices: Collection[str]) -> frozenset[str]:
        """Which of these some process has open right now; asked before a pod's first start."""
        return frozenset()

    async def close(self) -> None:  # noqa: B027
        """Release libraries and threads. The hardware is left as it is."""
