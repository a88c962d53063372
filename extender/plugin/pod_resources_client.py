"""Asks the real kubelet what its pods have."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import grpc
from pydantic import AliasPath, BaseModel, Field, ValidationError

from extender.kubelet import podresources_pb2 as pb
from extender.kubelet.channels import open_channel
from extender.kubelet.podresources_pb2_grpc import PodResourcesListerStub
from extender.plugin.pod_resources import Ids, KubeletAway, Listing

_TIMEOUT = 5.0
_TRIES = 10
_RATE_LIMIT_PAUSE = 0.03


class _Entry(BaseModel):
    uid: str = Field(alias="PodUID")
    resource: str = Field(alias="ResourceName")
    devices_by_numa_node: dict[str, list[str]] = Field(alias="DeviceIDs")


class _Checkpoint(BaseModel):
    entries: list[_Entry] | None = Field(validation_alias=AliasPath("Data", "PodDeviceEntries"))


class KubeletLister:
    def __init__(self, kubelet_dir: Path, pod_resources: Path) -> None:
        self._socket = pod_resources / "kubelet.sock"
        self._checkpoint = kubelet_dir / "device-plugins" / "kubelet_internal_checkpoint"
        self._channel: grpc.aio.Channel | None = None

    async def list(self, resource: str) -> Listing:
        return {
            f"{pod.namespace}/{pod.name}": {
                container.name: ids
                for container in pod.containers
                if (ids := _ids(container, resource))
            }
            for pod in (await self._call()).pod_resources
        }

    async def checkpoint(self, resource: str) -> Mapping[str, Ids]:
        """The file is no stable interface, so it serves only where List cannot."""
        try:
            checkpoint = _Checkpoint.model_validate_json(
                await asyncio.to_thread(self._checkpoint.read_bytes)
            )
        except (OSError, ValidationError):
            return {}
        found: dict[str, Ids] = {}
        for entry in checkpoint.entries or ():
            if entry.resource == resource:
                earlier = found.get(entry.uid, frozenset())
                found[entry.uid] = earlier.union(*entry.devices_by_numa_node.values())
        return found

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            await channel.close()

    async def _call(self) -> pb.ListPodResourcesResponse:
        """Tries again after the kubelet's rate limit, which every exporter on the node shares,
        and on a new channel if the kept one led to a kubelet that has since restarted.
        """
        request, tries = pb.ListPodResourcesRequest(), _TRIES
        while True:
            kept = self._channel is not None
            self._channel = self._channel or open_channel(self._socket)
            stub = PodResourcesListerStub(self._channel)
            try:
                reply: pb.ListPodResourcesResponse = await stub.List(request, timeout=_TIMEOUT)
                return reply
            except grpc.aio.AioRpcError as error:
                tries -= 1
                if tries and error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    await asyncio.sleep(_RATE_LIMIT_PAUSE)
                    continue
                await self.close()
                if not (kept and tries and error.code() == grpc.StatusCode.UNAVAILABLE):
                    raise KubeletAway(
                        f"the kubelet does not answer on {self._socket} "
                        f"({error.code().name}); check that its folder is mounted, "
                        "and set pod_resources_dir if the kubelet has its own --root-dir"
                    ) from error


def _ids(container: pb.ContainerResources, resource: str) -> Ids:
    ours = (entry for entry in container.devices if entry.resource_name == resource)
    return frozenset(device for entry in ours for device in entry.device_ids)
