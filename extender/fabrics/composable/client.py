"""Our writes to CoHDI's objects.

Each names the version that it was decided on, and a node's request has a fixed name. So a write
that is repeated, or that lands late, cannot take effect twice.
"""

from hashlib import sha256

from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.objects import (
    API_VERSION,
    DELETE_DEVICE,
    MANAGED_BY,
    REQUESTS,
    RESOURCES,
    US,
    Growth,
    Request,
    Resource,
)
from extender.records.base import Json
from extender.records.pods import TOUCHED
from extender.scheduler.context import Context


def request_name(node: str, model: str) -> str:
    """The operator puts it in a label, so it must fit in 63 characters."""
    digest = sha256(f"{node}/{model}".encode()).hexdigest()[:10]
    return f"{US}-{node[:40].rstrip('.-')}-{digest}"


class CohdiClient:
    def __init__(self, extender: Context, inventory: Inventory) -> None:
        self._api, self._clock, self._inventory = extender.api, extender.clock, inventory

    async def create(self, node: str, model: str, size: int, growth: Growth) -> None:
        metadata = {
            "name": request_name(node, model),
            "labels": {MANAGED_BY: US},
            "annotations": {Growth.KEY: growth.dump()},
        }
        wanted = {"type": "gpu", "model": model, "size": size, "target_node": node}
        body = {
            "apiVersion": API_VERSION,
            "kind": "ComposabilityRequest",
            "metadata": metadata,
            "spec": {"resource": {**wanted, "allocation_policy": "samenode"}},
        }
        self._inventory.requests.put(await self._api.call("POST", REQUESTS, body))

    async def resize(self, request: Request, size: int, growth: Growth | None) -> None:
        patch = _annotating(request, Growth.KEY, growth.dump() if growth else None)
        patch["spec"] = {"resource": {"size": size}}
        await self._patch(request, patch)

    async def fence(self, request: Request) -> None:
        """Void any write of ours that is still on its way."""
        await self._patch(request, _annotating(request, TOUCHED, f"{self._clock():.3f}"))

    async def withdraw(self, request: Request) -> None:
        """Have the operator detach all of the request's GPUs."""
        options = {"preconditions": {"resourceVersion": str(request.version)}}
        reply = await self._api.call("DELETE", f"{REQUESTS}/{request.name}", options)
        if reply.get("kind") == "Status":  # It had no finalizer yet, and is gone.
            self._inventory.requests.drop(reply["details"]["uid"])
        else:
            self._inventory.requests.put(reply)

    async def condemn(self, resource: Resource) -> None:
        """Put it first in line for the next shrink, which also withholds it."""
        patch = _annotating(resource, DELETE_DEVICE, "true")
        reply = await self._api.call("PATCH", f"{RESOURCES}/{resource.name}", patch)
        self._inventory.resources.put(reply)

    async def resources_of(self, request: Request) -> list[Resource]:
        """As they are now, not as the watch has them."""
        found = []
        async for obj in self._api.items(
            RESOURCES, {"labelSelector": f"{MANAGED_BY}={request.name}"}
        ):
            self._inventory.resources.put(obj)
            found.append(Resource.read(obj))
        return found

    async def _patch(self, request: Request, patch: Json) -> None:
        reply = await self._api.call("PATCH", f"{REQUESTS}/{request.name}", patch)
        self._inventory.requests.put(reply)


def _annotating(subject: Request | Resource, key: str, value: str | None) -> Json:
    return {"metadata": {"resourceVersion": str(subject.version), "annotations": {key: value}}}
