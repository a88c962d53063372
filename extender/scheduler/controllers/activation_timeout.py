"""Evicts a bound pod that cannot start because its partition will not activate."""

from http import HTTPStatus

from extender.core.allocation import Stage
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.units import format_duration
from extender.kube.errors import ApiError
from extender.runtime.loops import for_each
from extender.scheduler.context import Context


class ActivationTimeout:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._stalled_since: dict[str, float] = {}
        self.loops = [extender.every(1.0, self._evict_overdue)]

    async def _evict_overdue(self) -> None:
        now, deadline = self._extender.clock(), self._extender.settings.activation_deadline
        stalls = [
            stall
            for name in sorted(self._extender.ledger.troubled)
            for stall in _stalls(self._extender.ledger.node_infos[name])
        ]
        since = {pod.uid: self._stalled_since.get(pod.uid, now) for pod, _ in stalls}
        self._stalled_since = since
        await for_each(
            [each for each in stalls if now - since[each[0].uid] >= deadline], self._evict
        )

    async def _evict(self, stall: tuple[Pod, str]) -> None:
        pod, cause = stall
        waited = format_duration(self._extender.settings.activation_deadline)
        message = f"Evicted because its partition did not activate within {waited}: {cause}"
        try:
            await self._extender.evict(pod, "activation", message)
        except ApiError as error:
            if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            refusal = (
                f"Its partition will not activate, and its eviction is refused: {error.message}"
            )
            self._extender.events.pod(pod, "EvictionRefused", refusal, warning=True)


def _stalls(info: NodeInfo) -> list[tuple[Pod, str]]:
    node = info.node
    outage = node.blocked if node.activates else None
    return [
        (allocation.pod, cause)
        for uid, allocation in info.allocations.items()
        if allocation.stage is Stage.BOUND
        and not (allocation.pod.started or allocation.pod.terminating)
        for partition in info.layout.partitions
        if partition.id is not None and partition.mask == info.owners[uid]
        if partition.id not in node.active
        if (cause := node.unavailable.get(partition.id) or outage)
    ]
