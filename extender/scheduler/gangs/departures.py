"""Follows the members that leave a gang: keeps their sets for replacements, and counts the done."""

from collections.abc import Collection

from extender.core.gangs.holds import gang_hold
from extender.core.holds import gang_key
from extender.core.pod import Pod
from extender.scheduler.context import Context
from extender.scheduler.gangs.settings import GangSettings


class Departures:
    def __init__(self, extender: Context, settings: GangSettings) -> None:
        self._extender, self._settings = extender, settings
        self._succeeded: dict[str, dict[str, Pod]] = {}  # By gang and UID.
        extender.pods.observers.append(self._observe)
        extender.every(60.0, self._forget_deleted)

    def succeeded(self, gang: str) -> Collection[Pod]:
        """The members that did their work and still exist."""
        existing = self._extender.ledger.finished
        return [pod for uid, pod in self._succeeded.get(gang, {}).items() if uid in existing]

    def _observe(self, before: Pod | None, pod: Pod) -> None:
        if pod.gang is None:
            return
        if pod.succeeded:
            self._succeeded.setdefault(pod.gang.key, {})[pod.uid] = pod
            self._extender.signal()
        elif before and not before.terminating and (pod.finished or pod.terminating):
            self._keep_set(pod.gang.key, pod)

    def _keep_set(self, gang: str, pod: Pod) -> None:
        """Before the ledger frees it, or a waiting pod would have it ahead of the replacement."""
        extender, ledger = self._extender, self._extender.ledger
        info = ledger.node_infos.get(pod.node or "")
        mask = info.owners.get(pod.uid) if info else None
        others_run = any(
            other.node and other.size and not other.terminating and other.uid != pod.uid
            for other in ledger.gangs.get(gang, {}).values()
        )
        if not (info and mask and others_run and extender.leadership.leads()):
            return
        if mask & info.on_hold or not extender.is_ours(pod):
            return  # If it is held, the pod is making room for somebody.
        deadline = extender.clock() + self._settings.replacement_timeout
        hold = gang_hold(gang, gang_key(gang), info.layout.ids(mask), deadline)
        ledger.add_hold(info.node.name, hold)

    async def _forget_deleted(self) -> None:
        existing = self._extender.ledger.finished
        self._succeeded = {
            gang: left
            for gang, pods in self._succeeded.items()
            if (left := {uid: pod for uid, pod in pods.items() if uid in existing})
        }
