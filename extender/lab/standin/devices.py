"""How the kubelet picks and keeps track of devices, faults included."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from extender.kubelet import deviceplugin_pb2 as pb
from extender.lab.standin import checkpoint
from extender.lab.standin.checkpoint import Allocation
from extender.lab.standin.machine import Call, Machine
from extender.lab.standin.plugins import PluginError, Plugins
from extender.lab.standin.workloads import Container, Role, Workload

_PRE_START_SECONDS = 30

Device = tuple[str, str]
"""A resource and an id."""


class DeviceManager:
    """`pods` is the admission loop's table. No lock is held during a call to a plugin."""

    def __init__(
        self, machine: Machine, pods: dict[str, Workload], on_change: Callable[[], None]
    ) -> None:
        self._machine = machine
        self._pods = pods
        self._on_change = on_change
        self._lock = threading.RLock()
        self._allocations, remembered = checkpoint.read(machine.plugin_folder)
        self._in_use = _devices(self._allocations)
        self.plugins = Plugins(machine, remembered, self._devices_changed)
        self.sources_ready = False
        """False until the first batch of pods is through. Nothing is released before that."""
        self.allocate_in_flight = False

    def allocations(self, workload: Workload, container: Container) -> list[Allocation]:
        owner = (workload.uid, container.name)
        return [held for held in self._allocations if (held.uid, held.container) == owner]

    def release_finished(self) -> None:
        with self._lock:
            active = {workload.uid for workload in list(self._pods.values()) if workload.active}
            kept = [held for held in self._allocations if held.uid in active]
            if self.sources_ready and len(kept) < len(self._allocations):
                self._allocations = kept
                # This forgets the devices of an Allocate in flight, which has no record yet.
                self._in_use = _devices(kept)

    def admit(self, workload: Workload) -> None:
        """Serves each container in turn, or raises PluginError."""
        reusable: set[Device] = set()
        for container in workload.containers:
            for resource in container.limits:
                # A resource of which no plugin has been heard is not the device manager's concern.
                if resource in self.plugins.health:
                    self.release_finished()
                    self._serve(workload, container, resource, reusable)
            given = _devices(self.allocations(workload, container))
            reusable = reusable | given if container.role is Role.INIT else reusable - given

    def pre_start(self, workload: Workload, container: Container) -> None:
        for held in self.allocations(workload, container):
            if self.plugins.options(held.resource).pre_start_required:
                call = Call("PreStartContainer", workload.name, container.name, held.ids)
                request = pb.PreStartContainerRequest(devices_ids=held.ids)
                self._ask(held.resource, call, request, _PRE_START_SECONDS)

    def _serve(
        self, workload: Workload, container: Container, resource: str, reusable: set[Device]
    ) -> None:
        # After a restart the kubelet may come upon the exited predecessor of a running container.
        found_running = container.running and (
            container.starts == 1 or self._machine.chance.random() < 0.5
        )
        if found_running and not self.sources_ready:
            return
        recorded = [a for a in self.allocations(workload, container) if a.resource == resource]
        self._check_health(resource, recorded)
        if recorded:
            return
        try:
            ids = self._pick(workload, container, resource, reusable)
            self._allocate(workload, container, resource, ids)
        except PluginError:
            with self._lock:
                self._in_use = _devices(self._allocations)
            raise

    def _check_health(self, resource: str, recorded: list[Allocation]) -> None:
        healthy = set(self.plugins.healthy(resource))
        refusal = f"cannot allocate unhealthy devices {resource}"
        if not healthy:
            raise PluginError(f"no healthy devices present; {refusal}")
        if any(not healthy.issuperset(held.ids) for held in recorded):
            raise PluginError(f"previously allocated devices are no longer healthy; {refusal}")

    def _pick(
        self, workload: Workload, container: Container, resource: str, reusable: set[Device]
    ) -> list[str]:
        size, arbitrary = container.limits[resource], self._machine.arbitrary_order
        picked = arbitrary(sorted(device for owner, device in reusable if owner == resource))[:size]
        if len(picked) == size:
            return picked
        free = [d for d in self.plugins.healthy(resource) if (resource, d) not in self._in_use]
        if len(picked) + len(free) < size:
            raise PluginError(
                f"requested number of devices unavailable for {resource}. "
                f"Requested: {size - len(picked)}, Available: {len(free)}"
            )
        offer = tuple(arbitrary(free + picked))
        call = Call("GetPreferredAllocation", workload.name, container.name, offer)
        call.must_include, call.size = tuple(picked), size
        preferred = self._preference(resource, call)
        picked += arbitrary(device for device in free if device in preferred)
        picked += arbitrary(device for device in free if device not in preferred)
        return picked[:size]

    def _preference(self, resource: str, call: Call) -> set[str]:
        if not self.plugins.options(resource).get_preferred_allocation_available:
            return set()
        request = pb.PreferredAllocationRequest()
        request.container_requests.add(
            available_deviceIDs=call.ids,
            must_include_deviceIDs=call.must_include,
            allocation_size=call.size,
        )
        reply = self._ask(resource, call, request)
        if self._machine.behaviour.ignore_preferences or not reply.container_responses:
            return set()
        return set(reply.container_responses[0].deviceIDs)

    def _allocate(
        self, workload: Workload, container: Container, resource: str, ids: list[str]
    ) -> None:
        with self._lock:
            self._in_use |= {(resource, device) for device in ids}
        unordered = tuple(self._machine.chance.sample(ids, len(ids)))
        request = pb.AllocateRequest()
        request.container_requests.add(devices_ids=unordered)
        self.allocate_in_flight = True
        try:
            call = Call("Allocate", workload.name, container.name, unordered)
            reply = self.plugins.call(resource, call, request)
        finally:
            self.allocate_in_flight = False
        if not reply.container_responses:
            raise PluginError("no containers return in allocation response")
        given = reply.container_responses[0]
        container.receive(ids, given)
        held = Allocation(
            workload.uid, container.name, resource, unordered, given.SerializeToString()
        )
        with self._lock:
            self._allocations = [*self._allocations, held]
            self._write_checkpoint()

    def _ask(self, resource: str, call: Call, request: object, timeout: float | None = None) -> Any:
        try:
            return self.plugins.call(resource, call, request, timeout)
        except PluginError as error:
            raise PluginError(f"device plugin {call.method} rpc failed with err: {error}") from None

    def _devices_changed(self) -> None:
        with self._lock:
            self._write_checkpoint()
        self._on_change()

    def _write_checkpoint(self) -> None:
        registered = {name: self.plugins.healthy(name) for name in list(self.plugins.health)}
        checkpoint.write(self._machine.plugin_folder, self._allocations, registered)


def _devices(allocations: Iterable[Allocation]) -> set[Device]:
    return {(held.resource, device) for held in allocations for device in held.ids}
