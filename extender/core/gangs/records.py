"""What the ledger knows of each gang, whether it waits or runs."""

from collections import Counter
from collections.abc import Iterator, Mapping

from cachetools import LRUCache

from extender.core.bound_pods import unindex
from extender.core.membership import Gang
from extender.core.pod import Pod

_REMEMBERED = 4096


class Gangs(Mapping[str, Mapping[str, Pod]]):
    """Maps each gang to its unfinished members, by UID."""

    def __init__(self) -> None:
        self.sizes: dict[str, int | str] = {}  # As another object states it, or why there is none.
        self.completed: dict[str, int] = {}  # The members that their Jobs count as succeeded.
        self.renamed: dict[str, str] = {}  # From the key that release 0.1 stored.
        self._members: dict[str, dict[str, Pod]] = {}
        self._succeeded: dict[str, dict[str, str | None]] = {}  # Each pod's controller.
        self._gang_of: dict[str, str] = {}  # For the succeeded pods that still exist.
        # By gang and controller, how many pods succeeded and were then deleted.
        self._deleted: LRUCache[tuple[str, str], int] = LRUCache(_REMEMBERED)

    def __getitem__(self, key: str) -> Mapping[str, Pod]:
        return self._members[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def add(self, gang: Gang, pod: Pod) -> None:
        self._members.setdefault(gang.key, {})[pod.uid] = pod
        if gang.former_key:
            self.renamed[gang.former_key] = gang.key

    def current_key(self, stored: str) -> str:
        return stored if stored in self._members else self.renamed.get(stored, stored)

    def remove(self, key: str, pod: Pod) -> None:
        unindex(self._members, key, pod.uid)

    def tidy(self, gang: Gang) -> None:
        if gang.key not in self._members:
            self.sizes.pop(gang.key, None)
            self.completed.pop(gang.key, None)
            self.renamed.pop(gang.former_key or "", None)

    def finish(self, pod: Pod) -> None:
        """A pod that exits cleanly when it is deleted has the phase Succeeded, but is not done."""
        if pod.gang and pod.succeeded and not pod.terminating:
            self._gang_of[pod.uid] = pod.gang.key
            self._succeeded.setdefault(pod.gang.key, {})[pod.uid] = pod.owner

    def forget_finished(self, uid: str) -> None:
        if key := self._gang_of.pop(uid, None):
            if controller := self._succeeded[key][uid]:
                self._deleted[key, controller] = self._deleted.get((key, controller), 0) + 1
            unindex(self._succeeded, key, uid)

    def succeeded(self, key: str, controllers: set[str], size: int) -> int:
        """How many members of this run have done their work.

        A name can be used again while the pods of earlier runs, a whole gang each, still exist.
        """
        existing = Counter(self._succeeded.get(key, {}).values())
        others = sum(count for owner, count in existing.items() if owner not in controllers)
        own = sum(existing[each] + self._deleted.get((key, each), 0) for each in controllers)
        return own + others % max(1, size)
