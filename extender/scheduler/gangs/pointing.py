"""Nominates each member's node, which spares kube-scheduler a search of a large fleet."""

from extender.core.pod import Pod
from extender.kube.errors import ApiError
from extender.runtime.loops import for_each
from extender.scheduler.context import Context


class Pointer:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._to_point: dict[str, str] = {}  # UID to node.
        extender.every(1.0, self._point_all, on_change=0.01)
        extender.every(2.0, self._withdraw_all)

    def point(self, pod: Pod, node: str) -> None:
        if self._extender.settings.plans_ahead_on(len(self._ledger.nodes)):
            self._to_point[pod.uid] = node

    async def _point_all(self) -> None:
        batch, self._to_point = self._to_point, {}  # Only a hint, so it is not tried twice.
        await for_each(batch.items(), self._nominate)

    async def _withdraw_all(self) -> None:
        """The scheduler keeps room for a nominee, and does not always drop a lost nomination."""
        ledger = self._ledger
        lost = [
            (pod.uid, "")
            for pod in (ledger.pending.values() if ledger.gangs else ())
            if pod.gang and pod.nominated and self._extender.is_ours(pod)
            if pod.nominated not in ledger.unmanaged
            if all(each.node.name != pod.nominated for each, _ in ledger.holds_for(pod.uid))
        ]
        await for_each(lost, self._nominate)

    async def _nominate(self, entry: tuple[str, str]) -> None:
        uid, node = entry
        pod = self._ledger.pending.get(uid)
        if pod is None or uid in self._ledger.allocations:
            return
        try:
            # With no version as a precondition, since the waker touches the pod at the same moment.
            await self._extender.api.nominate(pod.namespace, pod.name, node, uid=uid)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # The pod is gone, replaced or bound.
                raise
