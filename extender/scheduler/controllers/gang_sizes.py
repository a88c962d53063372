"""Reads the objects that state a gang's size or progress, and again while the gang waits."""

from extender.core.holds import gang_owner
from extender.core.pending import State
from extender.core.pod import Pod
from extender.kube.gang_lookup import look_up_gang
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.context import Context

_SPACING = 1.0
_WHILE_WRONG = 3.0
_WHILE_WAITING = 30.0
_SURE = (State.NO_ROOM, State.PREPARING)


class GangSizes:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._queue = WorkQueue("reading a gang's size", self._read, workers=4)
        self.loops = [self._run]

    def observe(self, before: Pod | None, pod: Pod) -> None:
        is_new = before is None or before.gang != pod.gang or before.waits != pod.waits
        if pod.gang and (is_new or pod.finished) and self._needs_reading(pod):
            self._queue.add(pod.gang.key)

    def _needs_reading(self, pod: Pod) -> bool:
        is_unstated = pod.gang and pod.gang.size is None
        in_a_job = pod.waits and pod.workload.kind == "Job"
        return bool(is_unstated or in_a_job) and (
            not pod.size or self._extender.handle.is_ours(pod)
        )

    async def _run(self) -> None:
        for key, pods in self._ledger.gangs.items():
            if any(map(self._needs_reading, pods.values())):
                self._queue.add(key)
        await self._queue.run()

    async def _read(self, key: str) -> None:
        await look_up_gang(self._extender.api, self._ledger, key)
        self._queue.pause(key, _SPACING)
        if group := self._ledger.groups.get(gang_owner(key)):
            self._queue.add_after(
                key, _WHILE_WAITING if group.wait.state in _SURE else _WHILE_WRONG
            )
