"""What the commands and the page look at a ledger through."""

from dataclasses import replace

from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.policies.handle import Fabric, Handle, Options
from extender.core.status.summary import Summary


class Observer(Handle):
    """Runs the extender's planner with caches of its own. Its plans are never carried out."""

    def __init__(self, ledger: Ledger, options: Options, fabric: Fabric | None = None) -> None:
        # A command has only just seen a lone leader, however long the extender has known it.
        super().__init__(ledger, replace(options, leader_wait=0.0), fabric)
        self.summary = Summary()
        self._proven: set[str] = set()
        self._proven_at = -1

    def is_ours(self, pod: Pod) -> bool:
        """Only the extender writes assignments, so a pod that has one vouches for its scheduler."""
        if super().is_ours(pod):
            return True
        if self._proven_at != self.ledger.revision:
            self._proven = {each.scheduler for each in self.ledger.pods.values() if each.devices}
            self._proven_at = self.ledger.revision
        return pod.scheduler in self._proven
