"""The pods that the API server has bound to one node."""

import json
import random
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

import httpx

from extender.lab.api import Api, Json
from extender.lab.cluster import name_of
from extender.lab.errors import ApiError

# A blocked read cannot be interrupted, so the thread ends with its current watch.
_WATCH_SECONDS = 5
_RETRY_SECONDS = 0.1


class PodSource:
    """`pods` maps UIDs to pods in the order of their arrival. It is replaced, never changed."""

    def __init__(self, api: Api, node: str, stopped: threading.Event) -> None:
        self.pods: dict[str, Json] = {}
        self.changed = threading.Event()
        self._api = api
        self._on_node = {"fieldSelector": f"spec.nodeName={node}"}
        self._stopped = stopped
        self._chance = random.Random(node)
        self._lock = threading.Lock()
        version = self._list()
        threading.Thread(target=self._follow, args=(version,), daemon=True).start()

    def names(self) -> set[str]:
        return {name_of(pod) for pod in self.pods.values()}

    def put_first(self, names: Sequence[str]) -> None:
        rank = {name: index for index, name in enumerate(names)}
        with self._lock:
            pods = sorted(self.pods.values(), key=lambda pod: rank.get(name_of(pod), len(rank)))
            self.pods = _by_uid(pods)

    def _follow(self, version: str) -> None:
        with closing(self._api):
            while not self._stopped.is_set():
                with suppress(httpx.HTTPError, ApiError):
                    version = self._watch(version or self._list())
                    continue
                self._stopped.wait(_RETRY_SECONDS)

    def _list(self) -> str:
        listing = self._api.get("/api/v1/pods", **self._on_node)
        # A batch is sorted by creation time, which is in whole seconds, and the sort is unstable.
        pods = listing["items"]
        self._chance.shuffle(pods)
        pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
        with self._lock:
            self.pods = _by_uid(pods)
        self.changed.set()
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str:
        """Returns the version to go on from, or nothing if the pods must be listed again."""
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        with self._api.http.stream("GET", "/api/v1/pods", params=self._on_node | query) as reply:
            for line in reply.raise_for_status().iter_lines():
                event = json.loads(line)
                if event["type"] == "ERROR" or self._stopped.is_set():
                    return ""
                self._apply(event["type"], event["object"])
                version = event["object"]["metadata"]["resourceVersion"]
        return version

    def _apply(self, change: str, pod: Json) -> None:
        with self._lock:
            pods = self.pods | _by_uid([pod])
            if change == "DELETED":
                del pods[pod["metadata"]["uid"]]
            self.pods = pods
        self.changed.set()


def _by_uid(pods: list[Json]) -> dict[str, Json]:
    return {pod["metadata"]["uid"]: pod for pod in pods}
