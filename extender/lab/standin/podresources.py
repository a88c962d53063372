"""The kubelet's PodResources service."""

import random
import threading
import time

import grpc

from extender.kubelet import podresources_pb2 as pb
from extender.kubelet import podresources_pb2_grpc as rpc
from extender.lab.standin.devices import DeviceManager
from extender.lab.standin.machine import Call, Machine
from extender.lab.standin.workloads import Role, Workload

_CALLS_PER_SECOND = 100
_BURST = 10
_ACTIVE_ONLY_SINCE = 34
_GET_SINCE = 34


class PodResources(rpc.PodResourcesListerServicer):
    def __init__(self, machine: Machine, pods: dict[str, Workload], devices: DeviceManager) -> None:
        self._machine = machine
        self._pods = pods
        self._devices = devices
        self._lock = threading.Lock()
        self._tokens = float(_BURST)
        self._refilled = time.monotonic()

    def List(  # noqa: N802
        self, request: pb.ListPodResourcesRequest, context: grpc.ServicerContext
    ) -> pb.ListPodResourcesResponse:
        self._let_in("List", context)
        if self._devices.allocate_in_flight:
            self._machine.lists_during_allocate += 1
        pods = list(self._pods.values())
        if self._machine.minor_version >= _ACTIVE_ONLY_SINCE:
            pods = [workload for workload in pods if workload.active]
        self._devices.release_finished()
        # They come out of a Go map, so their order says nothing about their age.
        random.Random(len(self._machine.calls)).shuffle(pods)
        return pb.ListPodResourcesResponse(pod_resources=map(self._describe, pods))

    def Get(  # noqa: N802
        self, request: pb.GetPodResourcesRequest, context: grpc.ServicerContext
    ) -> pb.GetPodResourcesResponse:
        self._let_in("Get", context)
        if self._machine.minor_version < _GET_SINCE:
            context.abort(grpc.StatusCode.UNKNOWN, "PodResources API Get method disabled")
        pods = {(p.namespace, p.name): p for p in map(self._describe, list(self._pods.values()))}
        pod = pods.get((request.pod_namespace, request.pod_name))
        if pod is None:
            problem = f"pod {request.pod_name} in namespace {request.pod_namespace} not found"
            context.abort(grpc.StatusCode.UNKNOWN, problem)
        return pb.GetPodResourcesResponse(pod_resources=pod)

    def GetAllocatableResources(  # noqa: N802
        self, request: pb.AllocatableResourcesRequest, context: grpc.ServicerContext
    ) -> pb.AllocatableResourcesResponse:
        self._let_in("GetAllocatableResources", context)
        plugins = self._devices.plugins
        return pb.AllocatableResourcesResponse(
            devices=[
                pb.ContainerDevices(resource_name=resource, device_ids=[device])
                for resource in list(plugins.health)
                for device in plugins.healthy(resource)
            ]
        )

    def _describe(self, workload: Workload) -> pb.PodResources:
        metadata = workload.pod["metadata"]
        pod = pb.PodResources(name=metadata["name"], namespace=metadata["namespace"])
        for container in workload.containers:
            if container.role is not Role.INIT:
                devices = [
                    pb.ContainerDevices(resource_name=held.resource, device_ids=[device])
                    for held in self._devices.allocations(workload, container)
                    for device in held.ids
                ]
                pod.containers.add(name=container.name, devices=devices)
        return pod

    def _let_in(self, method: str, context: grpc.ServicerContext) -> None:
        """A token bucket that all clients share."""
        with self._lock:
            now = time.monotonic()
            self._tokens = min(_BURST, self._tokens + (now - self._refilled) * _CALLS_PER_SECOND)
            self._refilled = now
            error = "rejected by rate limit" if self._tokens < 1 else ""
            self._machine.calls.append(Call(method, error=error))
            if error:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, error)
            self._tokens -= 1
