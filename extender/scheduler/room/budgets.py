"""Disruption budgets, read ahead of time.

The Eviction API judges one pod at a time, so several victims can each pass a dry run although
their budget cannot spare them all.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from extender.core.selector import Selector
from extender.kube.api import Api
from extender.records.base import Json

_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class PodDisruptionBudgets:
    def __init__(self, objects: Iterable[Json] = ()) -> None:
        self.allowance: Counter[str] = Counter()
        self._selectors: defaultdict[str, list[tuple[str, Selector]]] = defaultdict(list)
        for obj in objects:
            metadata, status = obj["metadata"], obj.get("status") or {}
            # No selector selects nothing, and an empty one everything.
            if (selector := obj["spec"].get("selector")) is None:
                continue
            name = f"{metadata['namespace']}/{metadata['name']}"
            self._selectors[metadata["namespace"]].append((name, Selector.from_object(selector)))
            current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
            self.allowance[name] = status.get("disruptionsAllowed", 0) if current else 0

    @classmethod
    async def read(cls, api: Api) -> "PodDisruptionBudgets":
        return cls([obj async for obj in api.items(_BUDGETS)])

    def covering(self, namespace: str, labels: Mapping[str, str]) -> tuple[str, ...]:
        selectors = self._selectors.get(namespace, ())
        return tuple([name for name, selector in selectors if selector.matches(labels)])
