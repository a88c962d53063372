"""Follows the members that leave a gang: keeps their sets for replacements, and counts the done."""

from collections.abc import Collection

from extender.core.gangs.holds import gang_hold
from extender.core.marks import Hold, gang_key
from extender.core.pod import Pod
from extender.kube.api import pod_path
from extender.runtime.loops import for_each
from extender.scheduler.gangs.settings import GangSettings
from extender.scheduler.state import Extender


class Departures:
    def __init__(self, extender: Extender, settings: GangSettings) -> None:
        self._extender, self._settings = extender, settings
        self._finished: dict[str, dict[str, Pod]] = {}  # By gang and UID.
        self._succeeded: dict[str, bool] = {}  # By UID, for those that were looked up.
        self._to_look_up: dict[str, Pod] = {}
        self._vacated: dict[str, tuple[str, Hold]] = {}  # Until it is known how the pod ended.
        extender.pods.observers.append(self._observe)
        extender.every(1.0, self._look_up_all, on_change=0.02)
        extender.every(60.0, self._forget_deleted)

    def succeeded(self, gang: str) -> Collection[Pod]:
        """The members that did their work and still exist. More may be known after a signal."""
        existing = self._extender.ledger.finished
        pods = [pod for uid, pod in self._finished.get(gang, {}).items() if uid in existing]
        self._to_look_up.update((p.uid, p) for p in pods if p.uid not in self._succeeded)
        return [pod for pod in pods if self._succeeded.get(pod.uid)]

    def _observe(self, before: Pod | None, pod: Pod) -> None:
        if pod.gang is None:
            return
        if pod.finished:
            self._finished.setdefault(pod.gang.key, {})[pod.uid] = pod
        if before and not before.terminating and (pod.finished or pod.terminating):
            self._keep_set(pod.gang.key, pod)

    def _keep_set(self, gang: str, pod: Pod) -> None:
        """Before the ledger frees it, or a waiting pod would have it ahead of the replacement."""
        extender, ledger = self._extender, self._extender.ledger
        account = ledger.accounts.get(pod.node or "")
        mask = account.owners.get(pod.uid) if account else None
        others_run = any(
            other.node and other.size and not other.terminating and other.uid != pod.uid
            for other in ledger.gangs.get(gang, {}).values()
        )
        if not (account and mask and others_run and extender.leadership.leads()):
            return
        if mask & account.held or not extender.is_ours(pod):
            return  # If it is held, the pod is making room for somebody.
        deadline = extender.clock() + self._settings.replacement_timeout
        hold = gang_hold(gang, gang_key(gang), account.layout.ids(mask), deadline)
        ledger.mark(account.node.name, hold)
        if pod.finished:
            self._vacated[pod.uid] = account.node.name, hold
            self._to_look_up[pod.uid] = pod

    async def _look_up_all(self) -> None:
        await for_each(self._to_look_up.values(), self._look_up)

    async def _look_up(self, pod: Pod) -> None:
        """The ledger knows that a pod has finished, but not how."""
        obj = await self._extender.api.find(pod_path(pod.namespace, pod.name))
        same = obj is not None and obj["metadata"]["uid"] == pod.uid
        succeeded = bool(obj and same and obj["status"].get("phase") == "Succeeded")
        self._succeeded[pod.uid] = succeeded
        del self._to_look_up[pod.uid]
        if (vacated := self._vacated.pop(pod.uid, None)) and succeeded:
            self._extender.ledger.unmark(*vacated)
        self._extender.signal()

    async def _forget_deleted(self) -> None:
        existing = self._extender.ledger.finished
        self._finished = {
            gang: left
            for gang, pods in self._finished.items()
            if (left := {uid: pod for uid, pod in pods.items() if uid in existing})
        }
        self._succeeded = {uid: done for uid, done in self._succeeded.items() if uid in existing}
