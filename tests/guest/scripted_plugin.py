"""A device plugin that does as a file says and logs what it is asked, on either kubelet.

    python scripted_plugin.py KUBELET_DIR FOLDER

It appends to FOLDER/calls and obeys the keys of FOLDER/script:

    failing    a method that returns an error
    cdi        the CDI names that Allocate gives
    unhealthy  ids
    serving    the names of the instances that are to be registered
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet import deviceplugin_pb2_grpc as rpc
from extender.kubelet.channels import CHANNEL_OPTIONS, unix_address
from extender.kubelet.podresources_pb2 import ListPodResourcesRequest
from extender.kubelet.podresources_pb2_grpc import PodResourcesListerStub

RESOURCE = "example.com/scripted"
IDS = "01234567"

_POLL = 0.5


class ScriptedPlugin(rpc.DevicePluginServicer):
    def __init__(self, kubelet_dir, folder):
        self._kubelet_dir, self._folder = kubelet_dir, folder

    def run(self):
        servers = {}
        while True:
            wanted = set(self._script()["serving"])
            for name in wanted - servers.keys():
                servers[name] = self._register(f"scripted-{name}.sock")
            for name in servers.keys() - wanted:
                servers.pop(name).stop(0).wait()
            time.sleep(_POLL)

    def GetDevicePluginOptions(self, request, context):  # noqa: N802
        return pb.DevicePluginOptions(
            pre_start_required=True, get_preferred_allocation_available=True
        )

    def ListAndWatch(self, request, context):  # noqa: N802
        sent = None
        while context.is_active():
            if (unhealthy := self._script().get("unhealthy", "")) != sent:
                health = {i: "Unhealthy" if i in unhealthy else "Healthy" for i in IDS}
                yield pb.ListAndWatchResponse(devices=[{"ID": i, "health": health[i]} for i in IDS])
                self._note("ListAndWatch", IDS)
                sent = unhealthy
            time.sleep(_POLL)

    def GetPreferredAllocation(self, request, context):  # noqa: N802
        (asked,) = request.container_requests
        details = {"size": asked.allocation_size, "included": len(asked.must_include_deviceIDs)}
        ids = asked.available_deviceIDs
        self._note("GetPreferredAllocation", ids, listing=self._list(), **details)
        self._fail_if_told("GetPreferredAllocation", context)
        return pb.PreferredAllocationResponse(container_responses=[{}])

    def Allocate(self, request, context):  # noqa: N802
        (asked,) = request.container_requests
        self._note("Allocate", asked.devices_ids)
        self._fail_if_told("Allocate", context)
        names = [{"name": name} for name in self._script().get("cdi", ())]
        return pb.AllocateResponse(container_responses=[{"cdi_devices": names}])

    def PreStartContainer(self, request, context):  # noqa: N802
        self._note("PreStartContainer", request.devices_ids, listing=self._list())
        self._fail_if_told("PreStartContainer", context)
        return pb.PreStartContainerResponse()

    def _register(self, endpoint):
        server = grpc.server(ThreadPoolExecutor(4))
        rpc.add_DevicePluginServicer_to_server(self, server)
        server.add_insecure_port(unix_address(self._kubelet_dir / "device-plugins" / endpoint))
        server.start()
        request = pb.RegisterRequest(version="v1beta1", endpoint=endpoint, resource_name=RESOURCE)
        with self._dial("device-plugins") as channel:
            rpc.RegistrationStub(channel).Register(request)
        return server

    def _list(self):
        """How many devices each container of each pod has."""
        with self._dial("pod-resources") as channel:
            reply = PodResourcesListerStub(channel).List(ListPodResourcesRequest())
        return {
            pod.name: {
                container.name: sum(len(entry.device_ids) for entry in container.devices)
                for container in pod.containers
            }
            for pod in reply.pod_resources
        }

    def _dial(self, service):
        address = unix_address(self._kubelet_dir / service / "kubelet.sock")
        return grpc.insecure_channel(address, options=CHANNEL_OPTIONS)

    def _script(self):
        return json.loads((self._folder / "script").read_text())

    def _note(self, method, ids, **details):
        line = json.dumps({"method": method, "ids": "".join(sorted(ids)), **details})
        with (self._folder / "calls").open("a") as calls:
            calls.write(f"{line}\n")

    def _fail_if_told(self, method, context):
        if self._script().get("failing") == method:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "not today")


if __name__ == "__main__":
    ScriptedPlugin(*map(Path, sys.argv[1:])).run()
