"""A device plugin that only counts, as those that fabricfit replaces do."""

import queue
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import grpc

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet import deviceplugin_pb2_grpc as rpc
from extender.lab.standin import sockets
from extender.lab.waiting import PATIENCE


class CountingPlugin:
    """Has no preference, and allocates whatever it is asked to. It registers only when told."""

    options = pb.DevicePluginOptions()

    def __init__(self, kubelet_dir: Path, resource: str, ids: Sequence[str]) -> None:
        self._folder = kubelet_dir / "device-plugins"
        self._resource = resource
        self._ids = ids
        self._unhealthy: Collection[str] = ()
        self._streams: list[queue.SimpleQueue[bool]] = []
        self._server: grpc.Server | None = None

    def start(self) -> None:
        """Serves on a new socket and registers. Call it again after a kubelet restart."""
        self.stop()
        name = f"counting-{secrets.token_hex(3)}.sock"
        self._server = sockets.serve(
            self._folder / name, rpc.add_DevicePluginServicer_to_server, self
        )
        request = pb.RegisterRequest(version="v1beta1", endpoint=name, resource_name=self._resource)
        with closing(sockets.dial(self._folder / "kubelet.sock")) as channel:
            kubelet: Any = rpc.RegistrationStub(channel)
            kubelet.Register(request, timeout=PATIENCE, wait_for_ready=True)

    def stop(self) -> None:
        if self._server:
            self._server.stop(0).wait()
            self._server = None

    def set_unhealthy(self, ids: Collection[str]) -> None:
        self._unhealthy = ids
        for stream in self._streams:
            stream.put(True)

    def GetDevicePluginOptions(self, request: pb.Empty, context: object) -> pb.DevicePluginOptions:  # noqa: N802
        return self.options

    def ListAndWatch(  # noqa: N802
        self, request: pb.Empty, context: grpc.ServicerContext
    ) -> Iterator[pb.ListAndWatchResponse]:
        go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._streams.append(go_on)
        go_on.put(context.add_callback(lambda: go_on.put(False)))
        while go_on.get():
            yield pb.ListAndWatchResponse(
                devices=[
                    pb.Device(ID=i, health="Unhealthy" if i in self._unhealthy else "Healthy")
                    for i in self._ids
                ]
            )

    def Allocate(self, request: pb.AllocateRequest, context: object) -> pb.AllocateResponse:  # noqa: N802
        reply = pb.AllocateResponse()
        for container in request.container_requests:
            reply.container_responses.add(envs={"VISIBLE_DEVICES": ",".join(container.devices_ids)})
        return reply

    def GetPreferredAllocation(  # noqa: N802
        self, request: pb.PreferredAllocationRequest, context: object
    ) -> pb.PreferredAllocationResponse:
        return pb.PreferredAllocationResponse()

    def PreStartContainer(  # noqa: N802
        self, request: pb.PreStartContainerRequest, context: object
    ) -> pb.PreStartContainerResponse:
        return pb.PreStartContainerResponse()
