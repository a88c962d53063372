"""Follows CoHDI's resources and requests for as long as we lead."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import replace
from http import HTTPStatus
from typing import Generic, TypeVar

from cachetools import TTLCache

from extender.fabrics.composable.objects import GROUP, REQUESTS, RESOURCES, Request, Resource
from extender.kube.errors import ApiError
from extender.kube.watch import Watcher
from extender.records.base import Json
from extender.runtime.loops import Backoff, Clock
from extender.scheduler.context import Context

log = logging.getLogger(__name__)

ItemT = TypeVar("ItemT", Resource, Request)

_LATEST_REPLY = 120.0
_STALE = 2  # Watch periods of silence.
_REMEDIES: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "install CoHDI's operator, or turn composable.enabled off",
    HTTPStatus.FORBIDDEN: "let the extender's service account list and watch them",
}


class Shelf(Generic[ItemT]):
    """One kind's GPU objects by node, from the watch and from the replies to our writes."""

    def __init__(
        self, read: Callable[[Json], ItemT], changed: Callable[[str], None], clock: Clock
    ) -> None:
        self.by_node: dict[str, dict[str, ItemT]] = {}
        self._by_uid: dict[str, ItemT] = {}
        self._gone: TTLCache[str, bool] = TTLCache(1 << 14, _LATEST_REPLY, clock)
        self._read: Callable[[Json], ItemT] = read
        self._changed = changed

    def __iter__(self) -> Iterator[ItemT]:
        return iter(list(self._by_uid.values()))

    def on(self, node: str) -> list[ItemT]:
        return sorted(self.by_node.get(node, {}).values(), key=lambda item: item.name)

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        return set(self._by_uid)

    def put(self, obj: Json) -> None:
        uid, item = self.key(obj), self._read(obj)
        known = self._by_uid.get(uid)
        if uid in self._gone or (known and item.version <= known.version):
            return
        self._remove(uid)
        if item.is_gpu:
            self._by_uid[uid] = item = self._remembering(item, known)
            self.by_node.setdefault(item.node, {})[uid] = item
        self._changed(item.node)

    def drop(self, key: str) -> None:
        self._gone[key] = True
        if item := self._remove(key):
            self._changed(item.node)

    def clear(self) -> None:
        self.by_node.clear()
        self._by_uid.clear()

    def _remove(self, uid: str) -> ItemT | None:
        if item := self._by_uid.pop(uid, None):
            del self.by_node[item.node][uid]
            if not self.by_node[item.node]:
                del self.by_node[item.node]
        return item

    def _remembering(self, item: ItemT, known: ItemT | None) -> ItemT:
        """The operator clears a device's id before the plugin may have stopped listing it."""
        if isinstance(item, Resource) and isinstance(known, Resource) and not item.uuid:
            return replace(item, uuid=known.uuid)
        return item


class Inventory:
    def __init__(self, extender: Context, on_change: Callable[[str], None]) -> None:
        """`on_change` is called with a node's name, in the same step as the change."""
        self._on_change = on_change
        self.resources = Shelf(Resource.read, self._changed, extender.clock)
        self.requests = Shelf(Request.read, self._changed, extender.clock)
        self.is_ready = False
        self._extender = extender
        self._watchers: list[Watcher] = []

    @property
    def is_current(self) -> bool:
        """Whether it is fresh enough to change anything by."""
        longest = _STALE * self._extender.settings.watch_period
        return self.is_ready and all(watcher.age < longest for watcher in self._watchers)

    def our_requests(self) -> list[Request]:
        return [request for request in self.requests if request.is_ours]

    async def follow(self, on_ready: Callable[[], None]) -> None:
        extender = self._extender
        await self._until_readable()
        api, clock, period = extender.api, extender.clock, extender.settings.watch_period
        self._watchers = [
            Watcher(api, RESOURCES, self.resources, clock, period=period),
            Watcher(api, REQUESTS, self.requests, clock, period=period),
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                for watcher in self._watchers:
                    tasks.create_task(watcher.run())
                for watcher in self._watchers:
                    await watcher.synced.wait()
                self.is_ready = True
                on_ready()
        finally:
            self.is_ready = False
            self.resources.clear()
            self.requests.clear()

    async def _until_readable(self) -> None:
        """A watcher would log every failure, and name no remedy."""
        backoff, said = Backoff(first=0.5, longest=30.0), None
        for path in (RESOURCES, REQUESTS):
            while True:
                try:
                    await self._extender.api.call("GET", path, limit="1")
                    break
                except ApiError as error:
                    if error.status != said:
                        kind, remedy = path.rpartition("/")[2], _REMEDIES.get(error.status)
                        advice = remedy or "the stored verdicts stand meanwhile"
                        log.error("cannot read %s.%s: %s; %s", kind, GROUP, error, advice)
                    said = error.status
                await backoff.sleep()

    def _changed(self, node: str) -> None:
        if self.is_ready:
            self._on_change(node)
            self._extender.signal()
