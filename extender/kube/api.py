"""The calls that fabricfit makes."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote

import orjson

from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError, PageTooLarge
from extender.kube.transport import LARGEST_PAGE, HttpTransport, Params, Transport
from extender.records.base import Json

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # A field selector for pods.

Annotations = Mapping[str, str | None]
"""A value of None removes the annotation."""

_PAGE = 500
_LIST_TIMEOUT = 60.0
_EDIT_TRIES = 8


def node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


class Api:
    """Objects are raw JSON. Every failure is an ApiError, and no call is retried unless it says."""

    def __init__(self, transport: Transport, timeout: float = 5.0) -> None:
        self.transport = transport
        self._timeout = timeout

    async def call(self, method: str, path: str, body: Json | None = None, **params: str) -> Json:
        return await self.transport.request(
            method, path, params=params, body=body, timeout=self._timeout
        )

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, params: Params | None = None) -> AsyncIterator[Json]:
        """A consistent list, in pages that are bounded in bytes however large the objects are.

        The API server limits a page only by count, so the count follows the objects' size.
        """
        query, limit = dict(params or {}), _PAGE
        while True:
            sized = {**query, "limit": str(limit)}
            try:
                page = await self.transport.request(
                    "GET", path, params=sized, body=None, timeout=_LIST_TIMEOUT
                )
            except PageTooLarge:
                limit = max(1, limit // 8)
                continue
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token
            if limit < _PAGE and len(orjson.dumps(page)) < LARGEST_PAGE / 3:
                limit = min(2 * limit, _PAGE)

    async def items(self, path: str, params: Params | None = None) -> AsyncIterator[Json]:
        async for page in self.pages(path, params):
            for item in page.get("items") or ():
                yield item

    async def pods_on(self, node: str) -> list[Json]:
        """The node's unfinished pods, GPU or not."""
        query = {"fieldSelector": f"{UNFINISHED},spec.nodeName={node}"}
        return [obj async for obj in self.items(PODS, query)]

    async def annotate_node(
        self, name: str, annotations: Annotations, version: str | None = None
    ) -> Json:
        """With a version, this fails with 409 if the node has changed since."""
        precondition = {"resourceVersion": version} if version else {}
        patch = {"metadata": {"annotations": dict(annotations), **precondition}}
        return await self.call("PATCH", node_path(name), patch)

    async def edit_node(self, name: str, change: Callable[[Json], Annotations]) -> Json:
        """Read, change and write annotations that others write too, starting over on a conflict."""
        tries = _EDIT_TRIES
        while True:
            node = await self.call("GET", node_path(name))
            current, wanted = node["metadata"].get("annotations") or {}, change(node)
            changes = {key: value for key, value in wanted.items() if current.get(key) != value}
            if not changes:
                return node
            try:
                return await self.annotate_node(name, changes, node["metadata"]["resourceVersion"])
            except ApiError as error:
                tries -= 1
                if error.status != 409 or not tries:
                    raise

    async def annotate_pod(
        self, namespace: str, name: str, uid: str, annotations: Annotations
    ) -> Json | None:
        """The pod as it now is, or None if it is gone.

        This goes through the status subresource, a right that cannot change a pod's spec.
        """
        path = pod_path(namespace, name)
        patch = {"metadata": {"uid": uid, "annotations": dict(annotations)}}
        try:
            return await self.call("PATCH", f"{path}/status", patch)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            current = await self.find(path)
            if current and current["metadata"]["uid"] == uid:
                raise
            return None

    async def nominate(self, namespace: str, name: str, node: str, **preconditions: str) -> Json:
        """Tell kube-scheduler which node to try first, if the pod has this metadata."""
        patch = {"metadata": preconditions, "status": {"nominatedNodeName": node}}
        # A search for unknown fields would have the API server decode the whole pod once more.
        path = f"{pod_path(namespace, name)}/status"
        return await self.call("PATCH", path, patch, fieldValidation="Ignore")

    async def bind(
        self, namespace: str, name: str, uid: str, version: int, node: str, annotations: Annotations
    ) -> None:
        """Sets the node and the annotations in one write, if the pod is still at this version."""
        metadata = {"name": name, "uid": uid, "annotations": dict(annotations)}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {**metadata, "resourceVersion": str(version)},
            "target": {"kind": "Node", "name": node},
        }
        await self.call("POST", f"{pod_path(namespace, name)}/binding", binding)

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
        """Fails with 429 if a disruption budget forbids it. A pod that is gone is no failure."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] if dry_run else []},
        }
        try:
            await self.call("POST", f"{pod_path(namespace, name)}/eviction", eviction)
        except ApiError as error:
            replaced = error.status == 409 and "UID" in error.message
            if error.status != 404 and not replaced:
                raise


@asynccontextmanager
async def connect(credentials: Credentials, timeout: float = 5.0) -> AsyncIterator[Api]:
    transport = HttpTransport(credentials)
    try:
        yield Api(transport, timeout)
    finally:
        await transport.close()
