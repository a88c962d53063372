"""PodDisruptionBudgets, judged as the Eviction API judges them.

That API sees one pod at a time, so several victims can each pass a dry run although their budget
cannot spare them all.
"""

from typing import NamedTuple

from extender.core.pod import Pod
from extender.core.selector import Selector


class Budget(NamedTuple):
    namespace: str
    name: str
    selector: Selector | None  # None selects nothing, and an empty one everything.
    allowed: int  # How many more disruptions it allows.
    spares_unready: bool = False  # Whether a pod that is not Ready may go at no cost to it.


class PodDisruptionBudgets:
    def __init__(self) -> None:
        self.by_namespace: dict[str, dict[str, Budget]] = {}
        self.are_known = True  # Until they have been listed, nobody is evicted.

    def replace(self, namespace: str, name: str, budget: Budget | None) -> Budget | None:
        """Returns the one that was there."""
        budgets = self.by_namespace.pop(namespace, {})
        known = budgets.pop(name, None)
        if budget:
            budgets[name] = budget
        if budgets:
            self.by_namespace[namespace] = budgets
        return known

    def charged_for(self, pod: Pod) -> list[Budget]:
        """The budgets that evicting the pod would draw on. With two, the API refuses outright."""
        budgets = self.by_namespace.get(pod.namespace)
        if not (budgets and pod.running) or pod.terminating:
            return []
        covering = [b for b in budgets.values() if b.selector and b.selector.matches(pod.labels)]
        free = len(covering) == 1 and covering[0].spares_unready and not pod.ready
        return [] if free else covering
