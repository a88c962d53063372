"""The kubelet's device plugin interface, which passes each call on to the agent."""
# ruff: noqa: N802

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet.deviceplugin_pb2_grpc import DevicePluginServicer
from extender.plugin.agent import Agent
from extender.plugin.allocator import Refused
from extender.plugin.backends.base import ContainerEdits

OPTIONS = pb.DevicePluginOptions(pre_start_required=True, get_preferred_allocation_available=True)

Call = Any  # grpc.aio.ServicerContext, which is generic only to type checkers.


class Service(DevicePluginServicer):
    """Serves one registration: the kubelet opens one stream, and never a second."""

    def __init__(self, agent: Agent) -> None:
        self.opened = asyncio.Event()
        self.ended = asyncio.Event()
        self._agent = agent
        self._calls = agent.metrics.calls
        self._streams = 0

    async def GetDevicePluginOptions(
        self, request: pb.Empty, context: Call
    ) -> pb.DevicePluginOptions:
        return OPTIONS

    async def ListAndWatch(
        self, request: pb.Empty, context: Call
    ) -> AsyncIterator[pb.ListAndWatchResponse]:
        """Devices carry no NUMA node, which would let the kubelet overrule the chosen set."""
        self._streams += 1
        context.add_done_callback(self._stream_ended)
        async for health in self._agent.device_lists():
            yield pb.ListAndWatchResponse(
                devices=[
                    pb.Device(ID=device, health="Healthy" if healthy else "Unhealthy")
                    for device, healthy in health.items()
                ]
            )
            self.opened.set()

    async def GetPreferredAllocation(
        self, request: pb.PreferredAllocationRequest, context: Call
    ) -> pb.PreferredAllocationResponse:
        reply = pb.PreferredAllocationResponse()
        with self._calls.labels("GetPreferredAllocation").time():
            for each in request.container_requests:
                ids = await self._agent.admission.prefer(
                    each.allocation_size, each.available_deviceIDs, each.must_include_deviceIDs
                )
                reply.container_responses.add(deviceIDs=ids)
        return reply

    async def Allocate(self, request: pb.AllocateRequest, context: Call) -> pb.AllocateResponse:
        reply = pb.AllocateResponse()
        with self._calls.labels("Allocate").time():
            try:
                for each in request.container_requests:
                    edits = await self._agent.admission.allocate(each.devices_ids)
                    reply.container_responses.append(_response(edits))
            except Refused as refusal:
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"fabricfit: {refusal}")
        return reply

    async def PreStartContainer(
        self, request: pb.PreStartContainerRequest, context: Call
    ) -> pb.PreStartContainerResponse:
        with self._calls.labels("PreStartContainer").time():
            try:
                await self._agent.prestart.pre_start(request.devices_ids)
            except Refused as refusal:
                self._agent.metrics.delayed_starts.inc()
                await context.abort(grpc.StatusCode.UNAVAILABLE, f"fabricfit: {refusal}")
        return pb.PreStartContainerResponse()

    def _stream_ended(self, context: Call) -> None:
        self._streams -= 1
        if not self._streams:
            self.ended.set()


def _response(edits: ContainerEdits) -> pb.ContainerAllocateResponse:
    return pb.ContainerAllocateResponse(
        envs=edits.variables,
        mounts=[pb.Mount(**mount._asdict()) for mount in edits.mounts],
        devices=[
            pb.DeviceSpec(
                container_path=path,
                host_path=edits.host_paths.get(path, path),
                permissions=edits.permissions,
            )
            for path in edits.device_nodes
        ],
        cdi_devices=[pb.CDIDevice(name=name) for name in edits.cdi_devices],
    )
