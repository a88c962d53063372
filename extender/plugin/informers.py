"""This node and its pods, as the API server has them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet

from extender.kube.api import NODES, PODS, Annotations, Api, node_path, pod_path
from extender.kube.watch import Watcher
from extender.plugin.ordered_sink import OrderedSink
from extender.plugin.pod_cache import PodCache
from extender.records.base import Json, read_version
from extender.runtime.loops import Clock


class OwnNode(OrderedSink):
    """A watch's sink that keeps the newest annotations it is shown."""

    def __init__(
        self, name: str, changed: Callable[[], None], observe: Callable[[Json], None]
    ) -> None:
        super().__init__()
        self.name = name
        self.exists = False
        self.annotations: Mapping[str, str] = {}
        self._version = 0
        self._changed, self._observe = changed, observe

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return {self.name} if self.exists else set()

    def put(self, obj: Json, asked: int | None = None) -> None:
        version = read_version(obj["metadata"])
        overtaken = version < self._version and self._came_after(self.mark(), asked)
        if self.key(obj) != self.name or overtaken:
            return
        self._stamp()
        self._observe(obj)
        annotations = obj["metadata"].get("annotations") or {}
        if annotations != self.annotations or not self.exists:
            self._changed()
        self.exists, self.annotations, self._version = True, annotations, version

    def drop(self, key: str) -> None:
        """The annotations stay, so that a withheld chip does not return with the node's going."""
        if key == self.name:
            self.exists = False
            self._changed()


class Informers:
    """Fed by two watches. A decision that must not rest on a lagging watch rereads first."""

    def __init__(
        self,
        api: Api,
        name: str,
        clock: Clock,
        changed: Callable[[], None],
        observe_node: Callable[[Json], None],
    ) -> None:
        self.node = OwnNode(name, changed, observe_node)
        self.pod_cache = PodCache(changed)
        self._api = api
        self._bound_here = {"fieldSelector": f"spec.nodeName={name}"}
        pods, node, named = self.pod_cache, self.node, {"fieldSelector": f"metadata.name={name}"}
        self.watchers = (
            Watcher(api, PODS, pods, clock, params=self._bound_here, before_list=pods.before_list),
            Watcher(api, NODES, node, clock, params=named, before_list=node.before_list),
        )

    @property
    def age(self) -> float:
        return max(watcher.age for watcher in self.watchers)

    async def synced(self) -> None:
        for watcher in self.watchers:
            await watcher.synced.wait()

    async def reread_node(self) -> None:
        asked = self.node.mark()
        if node := await self._api.find(node_path(self.node.name)):
            self.node.put(node, asked)

    async def annotate_node(self, annotations: Annotations) -> None:
        asked = self.node.mark()
        self.node.put(await self._api.annotate_node(self.node.name, annotations), asked)

    async def reread_pods(self, names: Iterable[str]) -> None:
        await asyncio.gather(*map(self._reread_pod, sorted(names)))

    async def reread_all_pods(self) -> None:
        """Costly for the API server of a large cluster, so kept off the usual path."""
        missing, asked = set(self.pod_cache.known()), self.pod_cache.mark()
        async for obj in self._api.items(PODS, self._bound_here):
            missing.discard(self.pod_cache.key(obj))
            self.pod_cache.put(obj, asked)
        for uid in sorted(missing):
            self.pod_cache.drop(uid)

    async def _reread_pod(self, name: str) -> None:
        known, asked = self.pod_cache.uid_of(name), self.pod_cache.mark()
        obj = await self._api.find(pod_path(*name.split("/", 1)))
        if obj and obj["spec"].get("nodeName") == self.node.name:
            self.pod_cache.put(obj, asked)
        elif known:
            self.pod_cache.drop(known)
