"""The kubelet's side of registration, and its connections to the plugins."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import grpc

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet import deviceplugin_pb2_grpc as rpc
from extender.lab.standin import sockets
from extender.lab.standin.machine import Call, Machine

_DIAL_SECONDS = 10


class PluginError(Exception):
    """A call to a plugin failed. The text is the kubelet's."""


class Endpoint:
    def __init__(self, socket: Path) -> None:
        self.channel = sockets.dial(socket)
        self.stub = cast(Any, rpc.DevicePluginStub(self.channel))
        try:
            self.options: pb.DevicePluginOptions = self.stub.GetDevicePluginOptions(
                pb.Empty(), timeout=_DIAL_SECONDS, wait_for_ready=True
            )
        except grpc.RpcError:
            self.channel.close()
            raise


class Plugins(rpc.RegistrationServicer):
    """Which devices exist and are healthy, by resource, in the order of the plugin's list."""

    def __init__(
        self, machine: Machine, remembered: Iterable[str], on_change: Callable[[], None]
    ) -> None:
        # A restarted kubelet knows a resource's name from its checkpoint, but none of its devices.
        self.health: dict[str, dict[str, bool]] = {resource: {} for resource in remembered}
        self.announced: list[str] = []
        """The resource of each stream that has sent a list, oldest first."""
        self._machine = machine
        self._on_change = on_change
        self._endpoints: dict[str, Endpoint] = {}
        self._streams: list[tuple[Endpoint, threading.Thread]] = []
        self._lock = threading.Lock()
        self._closed = False

    def healthy(self, resource: str) -> list[str]:
        return [device for device, good in self.health[resource].items() if good]

    def options(self, resource: str) -> pb.DevicePluginOptions:
        """Options are not checkpointed, so all are off until the plugin has registered."""
        endpoint = self._endpoints.get(resource)
        return endpoint.options if endpoint else pb.DevicePluginOptions()

    def call(self, resource: str, call: Call, request: object, timeout: float | None = None) -> Any:
        self._machine.behaviour.before_call(call)
        self._machine.calls.append(call)
        try:
            return getattr(self._endpoints[resource].stub, call.method)(request, timeout=timeout)
        except grpc.RpcError as error:
            call.error = sockets.go_error(error)
        except ValueError:  # How grpc says that the channel is closed.
            call.error = f"endpoint {resource} has been stopped"
        finally:
            self._machine.log(str(call))
        raise PluginError(call.error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for endpoint, reader in self._streams:
            endpoint.channel.close()
            reader.join()

    def Register(  # noqa: N802
        self, request: pb.RegisterRequest, context: grpc.ServicerContext
    ) -> pb.Empty:
        resource = request.resource_name
        self._machine.calls.append(Call("Register"))
        self._machine.log(f"{request.endpoint} registers {resource}")
        if request.version != "v1beta1":
            problem = f"requested API version {request.version!r} is not supported by kubelet"
            context.abort(grpc.StatusCode.UNKNOWN, problem)
        if "/" not in resource or "kubernetes.io/" in resource:
            context.abort(grpc.StatusCode.UNKNOWN, f"the ResourceName {resource!r} is invalid")
        try:
            endpoint = Endpoint(self._machine.plugin_folder / request.endpoint.lstrip("/"))
        except grpc.RpcError as error:
            problem = f"failed to dial device plugin: {sockets.go_error(error)}"
            context.abort(grpc.StatusCode.UNKNOWN, problem)
        with self._lock:
            if self._closed:
                endpoint.channel.close()
                context.abort(grpc.StatusCode.UNAVAILABLE, "the kubelet is stopping")
            self._endpoints[resource] = endpoint
            reader = threading.Thread(target=self._follow, args=(resource, endpoint), daemon=True)
            self._streams.append((endpoint, reader))
            reader.start()
        return pb.Empty()

    def _follow(self, resource: str, endpoint: Endpoint) -> None:
        with suppress(grpc.RpcError, ValueError):
            for index, message in enumerate(endpoint.stub.ListAndWatch(pb.Empty())):
                self.health[resource] = {d.ID: d.health == "Healthy" for d in message.devices}
                self._machine.log(f"healthy {resource}: {self.healthy(resource)}")
                self._on_change()
                if index == 0:
                    self.announced.append(resource)
        with self._lock:
            if self._closed:
                return
            # The kubelet goes by name here, and so cuts off a plugin that registered since.
            self._endpoints[resource].channel.close()
            self.health[resource] = dict.fromkeys(self.health.get(resource, ()), False)
        self._machine.log(f"lost the plugin of {resource}")
        self._on_change()
