"""Says in events what filter cannot.

When withheld chips leave a node's count short, kube-scheduler reports only "Insufficient" and
never calls the extender.
"""

from functools import cache

from extender.core.account import Account
from extender.core.node import NO_TOPOLOGY
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.runtime.errors import clipped
from extender.scheduler.state import Extender

_NODES_NAMED = 3


class Adviser:
    def __init__(self, extender: Extender) -> None:
        self._extender = extender
        extender.every(10.0, self._advise, on_change=1.0)
        extender.pods.observers.append(self._mention_ignored_annotation)

    async def _advise(self) -> None:
        ledger, events = self._extender.ledger, self._extender.events
        troubled = [
            account
            for account in ledger.accounts.values()
            # Most nodes with no topology simply have no GPUs.
            if account.withheld or account.node.fault not in (None, NO_TOPOLOGY)
        ]
        for node in (account.node for account in troubled):
            if node.fault:
                message = f"No new GPU pods: {node.fault}"
                events.node(node.name, "BadAnnotation", message, warning=True)

        @cache
        def chips_in_the_way(resource: str, size: int) -> str:
            return _chips_in_the_way(troubled, resource, size)

        for pod in ledger.pending.values() if troubled else ():
            parked = pod.unschedulable and pod.uid not in ledger.claims and not pod.demand.problem
            if not (parked and self._extender.is_ours(pod)):
                continue
            if message := chips_in_the_way(pod.demand.resource, pod.size):
                events.pod(pod, "ChipWithheld", message, warning=True)

    def _mention_ignored_annotation(self, before: Pod | None, pod: Pod) -> None:
        extender = self._extender
        if pod.advice and pod.waits and extender.is_ours(pod) and extender.leadership.leads():
            extender.events.pod(pod, "AnnotationIgnored", pod.advice, warning=True)


def _chips_in_the_way(accounts: list[Account], resource: str, size: int) -> str:
    spoiled = sorted(
        (
            account
            for account in accounts
            if not account.host.board.fits(account.host.busy, size)
            and account.refusal(resource, size).cause is Cause.WITHHELD
        ),
        key=lambda account: (account.used.bit_count(), account.node.name),
    )
    if not spoiled:
        return ""
    findings = [f"on {each.node.name}, {_chips(each)}" for each in spoiled[:_NODES_NAMED]]
    if len(spoiled) > _NODES_NAMED:
        findings.append("and more on other nodes")
    return f"Withheld chips spoil the sets of {size}: {'; '.join(findings)}"


def _chips(account: Account) -> str:
    return ", ".join(
        f"chip {device} ({clipped(account.withheld_reasons[device], 200)})"
        for device in account.layout.ids(account.withheld)
    )
