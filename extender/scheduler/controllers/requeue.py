"""The only place that wakes a pod, nominates a node for one, or withdraws a nomination."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from extender.core.pod import Pod
from extender.kube.errors import ApiError
from extender.records.base import Json
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.context import Context

log = logging.getLogger(__name__)

_WRITERS = 16
_OVERTAKEN = (404, 409, 422)  # The pod is gone, has changed or is bound.


@dataclass(slots=True)
class _Wish:
    pod: Pod  # As it was when the nomination was decided.
    touch: bool = False
    nomination: str | None = None  # Empty to withdraw it.


class Requeuer:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._wishes: dict[str, _Wish] = {}
        self._queue = WorkQueue("requeue", self._write, workers=_WRITERS, priority=self._order)
        self.loops = [self._run]

    def requeue(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._wishes.setdefault(pod.uid, _Wish(pod)).touch = True
            self._queue.add(pod.uid)

    def nominate(self, pod: Pod, node: str | None) -> None:
        wish = self._wishes.setdefault(pod.uid, _Wish(pod))
        wish.pod, wish.nomination = pod, node or ""
        self._queue.add(pod.uid)

    async def nominate_now(self, pod: Pod, node: str, *, if_unchanged: bool = True) -> Json | None:
        """The pod as it now is, or None if somebody got to it first."""
        version = {"resourceVersion": str(pod.resource_version)} if if_unchanged else {}
        api = self._extender.api
        try:
            return await api.nominate(pod.namespace, pod.name, node, uid=pod.uid, **version)
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                raise
            return None

    async def _run(self) -> None:
        try:
            await self._queue.run()
        finally:
            self._wishes.clear()

    def _order(self, uid: str) -> int:
        return -self._wishes[uid].pod.priority if uid in self._wishes else 0

    async def _write(self, uid: str) -> None:
        if (wish := self._wishes.pop(uid, None)) is None:
            return
        try:
            if (node := wish.nomination) is not None and self._waits(uid):
                # A withdrawal must not undo a nomination that the scheduler has made since.
                reply = await self.nominate_now(wish.pod, node, if_unchanged=not node)
                if reply:
                    self._extender.pods.put_reply(uid, reply)  # Its Binding needs this version.
            wish.nomination = None
            if wish.touch and self._waits(uid):
                await self._extender.touch(wish.pod)
        except ApiError as error:
            if not error.is_about_the_object:
                self._wishes.setdefault(uid, wish).touch |= wish.touch
                raise
            log.warning("cannot requeue %s: %s", wish.pod.namespaced_name, error)

    def _waits(self, uid: str) -> bool:
        return uid in self._ledger.pending and uid not in self._ledger.allocations
