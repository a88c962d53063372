"""As much of an API server as one plugin uses, as a Transport. Anything more is forbidden."""

import asyncio
from copy import deepcopy

from extender.kube.api import NODES, PODS
from extender.kube.errors import ApiError

NODE = "hgx"
OWN_KEYS = {"fabricfit.io/topology", "fabricfit.io/status"}


class MemoryApi:
    def __init__(self):
        self.node = {"metadata": {"name": NODE, "resourceVersion": "1", "annotations": {}}}
        self.pods = {}
        self.events = []
        self.patches = []
        self.requests = []
        self.may_add = {"fabricfit.io/withhold", "fabricfit.io/withheld-by"}
        self.down = False
        self.lagging = False
        """Whether the watches have stalled."""
        self._history = []
        self._oldest_watchable = 0
        self._news = {NODES: asyncio.Event(), PODS: asyncio.Event()}

    def store(self, path, obj, kind="MODIFIED"):
        obj["metadata"]["resourceVersion"] = str(len(self._history) + 2)
        self._history.append((path, {"type": kind, "object": deepcopy(obj)}))
        self._news[path].set()

    def annotate_node(self, changes):
        merged = self.node["metadata"]["annotations"] | changes
        self.node["metadata"]["annotations"] = {k: v for k, v in merged.items() if v is not None}
        self.store(NODES, self.node)

    def recreate_node(self, annotations=()):
        self.store(NODES, self.node, "DELETED")
        uid = f"node@{len(self._history)}"
        self.node = {"metadata": {"name": NODE, "uid": uid, "annotations": dict(annotations)}}
        self.store(NODES, self.node, "ADDED")

    def restore_etcd(self, *, watches_notice=True):
        """Every object is back at an early version. A watch that does not notice stays silent."""
        for obj in (self.node, *self.pods.values()):
            obj["metadata"]["resourceVersion"] = "1"
        if watches_notice:
            self._history.append((None, None))
            self._oldest_watchable = len(self._history)
            for news in self._news.values():
                news.set()
        else:
            self.lagging = True

    async def request(self, method, path, *, params, body, timeout):
        self.requests.append((method, path))
        await asyncio.sleep(timeout if self.down else 0.002)
        if self.down:
            raise ApiError(0, "no answer")
        return deepcopy(self._answer(method, path, params, body))

    async def stream(self, path, *, params, silence):
        seen = int(params["resourceVersion"]) - 1
        while True:
            if seen == len(self._history):
                self._news[path].clear()
                await self._news[path].wait()
            await asyncio.sleep(0.05)
            if seen < self._oldest_watchable:
                raise ApiError(504, "Too large resource version")
            while seen < len(self._history) and not (self.lagging or self.down):
                where, event = self._history[seen]
                seen += 1
                if where == path:
                    yield deepcopy(event)

    def _answer(self, method, path, params, body):
        head = {"metadata": {"resourceVersion": str(len(self._history) + 1)}}
        match method, path.split("/")[3:], params.get("fieldSelector"):
            case "GET", ["pods"], selector if selector == f"spec.nodeName={NODE}":
                return {**head, "items": list(self.pods.values())}
            case "GET", ["nodes"], selector if selector == f"metadata.name={NODE}":
                return {**head, "items": [self.node]}
            case "GET", ["nodes", name], _ if name == NODE:
                return self.node
            case "GET", ["namespaces", _, "pods", name], _:
                if name not in self.pods:
                    raise ApiError(404, "not found")
                return self.pods[name]
            case "POST", ["namespaces", _, "events"], _:
                self.events.append(body)
                return body
            case "PATCH", ["nodes", name], _ if name == NODE:
                changes = body["metadata"]["annotations"]
                current = self.node["metadata"]
                if body["metadata"].get("resourceVersion") not in (
                    None,
                    current["resourceVersion"],
                ):
                    raise ApiError(409, "the object has been modified")
                if changes.keys() - OWN_KEYS - (self.may_add - current["annotations"].keys()):
                    raise ApiError(403, "denied request")
                self.patches.append(changes)
                self.annotate_node(changes)
                return self.node
        raise AssertionError(f"the plugin has no right to {method} {path}")
