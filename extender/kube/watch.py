"""Keeps a local view of one kind of object in step with the API server."""

import asyncio
import logging
import math
from collections.abc import Callable
from collections.abc import Set as AbstractSet
from contextlib import aclosing
from typing import NoReturn, Protocol

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.transport import Params
from extender.records.base import Json, read_version
from extender.runtime.loops import Backoff, Clock

log = logging.getLogger(__name__)

_GRACE = 0.25  # How much longer than asked for a watch may last before it counts as silent.


class Sink(Protocol):
    """Receives the objects. The sink chooses what identifies one, usually its UID or name."""

    def key(self, obj: Json) -> str: ...

    def known(self) -> AbstractSet[str]:
        """A copy of the keys held. Those that a later list lacks were deleted unseen."""

    def put(self, obj: Json) -> None: ...

    def drop(self, key: str) -> None: ...


class Watcher:
    """Lists, then watches; relists when history has expired and reconnects after a silence."""

    def __init__(
        self,
        api: Api,
        path: str,
        sink: Sink,
        clock: Clock,
        *,
        params: Params | None = None,
        period: float = 30.0,
        before_list: Callable[[], None] = lambda: None,
    ) -> None:
        self.synced = asyncio.Event()
        self._api, self._path, self._sink, self._clock = api, path, sink, clock
        self._params = dict(params or {})
        self._period = math.ceil(period)
        self._before_list = before_list
        self._version: str | None = None
        self._heard_at = clock()

    @property
    def age(self) -> float:
        """Seconds since the API server last confirmed the view. Up to `period` is normal."""
        return self._clock() - self._heard_at

    async def run(self) -> NoReturn:
        backoff, was_cut_off = Backoff(), False
        while True:
            began = self._clock()
            try:
                if self._version is None or (was_cut_off and await self._is_ahead(self._version)):
                    self._version = None
                    self._version = await self._list()
                was_cut_off = False
                await self._watch(self._version)
            except ApiError as error:
                was_cut_off = True
                # One that may list but not watch is kept up by listing.
                if error.status in (403, 410) or "Too large resource version" in error.message:
                    self._version = None
                log.warning("watch of %s interrupted: %s", self._path, error)
            # A watch that ends at once, with or without an error, must not become a storm.
            if self._clock() - began >= self._period / 2:
                backoff.reset()
            else:
                await backoff.sleep()

    async def _is_ahead(self, version: str) -> bool:
        """After etcd is restored, a watch from a version that it has not reached says nothing."""
        page = await self._api.call("GET", self._path, None, **self._params, limit="1")
        return read_version(page["metadata"]) < int(version)

    async def _list(self) -> str:
        self._before_list()
        missing = set(self._sink.known())
        async for page in self._api.pages(self._path, self._params):
            for obj in page.get("items") or ():
                missing.discard(self._sink.key(obj))
                self._put(obj)
        for key in sorted(missing):
            self._sink.drop(key)
        self._heard_at = self._clock()
        self.synced.set()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> None:
        params = {
            **self._params,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self._period),
        }
        silence = self._period * (1 + _GRACE) + 1
        stream = self._api.transport.stream(self._path, params=params, silence=silence)
        async with aclosing(stream) as events:
            async for event in events:
                self._apply(event["type"], event["object"])
                self._heard_at = self._clock()
        self._heard_at = self._clock()

    def _apply(self, kind: str, obj: Json) -> None:
        if kind == "ERROR":
            raise ApiError(obj.get("code", 0), obj.get("message", "the watch failed"))
        if kind in ("ADDED", "MODIFIED"):
            self._put(obj)
        elif kind == "DELETED":
            self._sink.drop(self._sink.key(obj))
        self._version = obj["metadata"]["resourceVersion"]

    def _put(self, obj: Json) -> None:
        try:
            self._sink.put(obj)
        except Exception:  # One object that we cannot read must not blind us to the rest.
            log.exception("skipped %s in %s", obj["metadata"].get("name"), self._path)
