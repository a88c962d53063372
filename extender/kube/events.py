"""Kubernetes events, sent in the background so that reporting never slows the work."""

import asyncio
import logging
from typing import NamedTuple, NoReturn

from cachetools import LRUCache

from extender.core.pod import Pod
from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.records.base import Json, write_time
from extender.runtime.errors import clipped
from extender.runtime.loops import Backoff, Clock

log = logging.getLogger(__name__)

_REPEAT_AFTER = 30 * 60  # The API server keeps an event for an hour.
_REPEAT_LOST_AFTER = 60  # Not at once, or a lasting refusal would become a storm.
_BACKLOG = 4096
_SPACING = 0.01
_TRIES = 3
_LONGEST_MESSAGE = 1024

_Key = tuple[str, str]  # The subject's UID, and the topic.


class _Said(NamedTuple):
    message: str
    at: float
    quiet_until: float


class Recorder:
    """An event that repeats the last one on its `topic`, by default its reason, is dropped."""

    def __init__(self, api: Api, component: str, clock: Clock) -> None:
        self._api, self._component, self._clock = api, component, clock
        self._queue: asyncio.Queue[tuple[_Key, str, Json]] = asyncio.Queue(_BACKLOG)
        self._said: LRUCache[str, dict[str, _Said]] = LRUCache(1 << 15)  # By UID and topic.

    def pod(
        self, pod: Pod, reason: str, message: str, *, warning: bool = False, topic: str = ""
    ) -> None:
        subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        self._record(subject, reason, message, warning, topic)

    def node(
        self, name: str, reason: str, message: str, *, warning: bool = False, topic: str = ""
    ) -> None:
        # `kubectl describe node` looks for the name in place of the UID, as the kubelet writes it.
        self._record({"kind": "Node", "name": name, "uid": name}, reason, message, warning, topic)

    def has_told(self, pod: Pod, topic: str, within: float) -> bool:
        said = self._last((pod.uid, topic))
        return said is not None and self._clock() < said.at + within

    def forget(self, uid: str) -> None:
        self._said.pop(uid, None)

    async def run(self) -> NoReturn:
        while True:
            await self._deliver(*await self._queue.get())
            await asyncio.sleep(_SPACING)

    async def flush(self) -> None:
        """Send what is queued, for a command that has no background loop."""
        while not self._queue.empty():
            await self._deliver(*self._queue.get_nowait())

    def _record(self, subject: Json, reason: str, message: str, warning: bool, topic: str) -> None:
        key = subject["uid"], topic or reason
        if self._was_last(key, message) or self._queue.full():
            return
        self._note(key, message, _REPEAT_AFTER)
        now = write_time(self._clock())
        event = {
            "metadata": {"generateName": f"{subject['name'][:50].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", **subject},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": clipped(message, _LONGEST_MESSAGE),
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._queue.put_nowait((key, message, event))

    def _was_last(self, key: _Key, message: str) -> bool:
        said = self._last(key)
        return bool(said and said.message == message and self._clock() < said.quiet_until)

    def _last(self, key: _Key) -> _Said | None:
        uid, topic = key
        return self._said.get(uid, {}).get(topic)

    def _note(self, key: _Key, message: str, quiet_for: float) -> None:
        (uid, topic), now = key, self._clock()
        recent = {k: v for k, v in self._said.get(uid, {}).items() if now < v.quiet_until}
        self._said[uid] = recent | {topic: _Said(message, now, now + quiet_for)}

    async def _deliver(self, key: _Key, message: str, event: Json) -> None:
        if not await self._send(event) and self._was_last(key, message):
            self._note(key, message, _REPEAT_LOST_AFTER)

    async def _send(self, event: Json) -> bool:
        namespace = event["involvedObject"].get("namespace", "default")
        backoff = Backoff(first=0.5)
        for _ in range(_TRIES):
            try:
                await self._api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
                return True
            except ApiError as error:
                log.warning("event %s not recorded: %s", event["reason"], error)
                if not (error.may_have_happened or error.status == 429):
                    break
                await backoff.sleep()
        return False
