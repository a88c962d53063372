"""The last way out for a gang that has some of its sets and cannot get the rest."""

from collections.abc import Mapping, Sequence

from extender.core.gangs.members import GangMembers
from extender.core.units import format_duration
from extender.runtime.loops import for_each
from extender.scheduler.context import Context
from extender.scheduler.gangs.cases import Case, State
from extender.scheduler.gangs.planning import Planner
from extender.scheduler.gangs.readiness import only_leader_runs
from extender.scheduler.gangs.settings import GangSettings


class Unsticker:
    """Evicts only gangs whose controllers will make their pods again."""

    def __init__(
        self,
        extender: Context,
        settings: GangSettings,
        cases: Mapping[str, Case],
        planner: Planner,
    ) -> None:
        self._extender, self._cases, self._planner = extender, cases, planner
        self._timeout = settings.stuck_timeout
        extender.every(min(10.0, self._timeout / 2), self._unstick)

    async def _unstick(self) -> None:
        overdue = self._extender.clock() - self._timeout
        stuck = [
            case
            for case in self._cases.values()
            if case.wait.state is State.NO_ROOM
            and case.partial_since is not None
            and case.partial_since <= overdue
        ]
        stuck.sort(key=lambda case: case.roll.queue_order)
        for rank, case in reversed(list(enumerate(stuck))):
            running = [pod for pod in case.roll.present if pod.uid in case.roll.placed]
            if all(pod.owner for pod in running) and (why := self._why(case.roll, stuck[:rank])):
                # Whoever this makes room for needs time to take it before anybody else is evicted.
                for other in stuck:
                    other.partial_since = self._extender.clock()
                await self._evict(case.roll, why)
                return

    def _why(self, roll: GangMembers, ahead: Sequence[Case]) -> str | None:
        if _never_whole(roll):
            return "could start only in part"
        for other in ahead:
            if self._planner.would_fit_without(other.roll, roll):
                return f"is short of a member and has the GPUs that gang {other.roll.key} lacks"
        return None

    async def _evict(self, roll: GangMembers, why: str) -> None:
        waited = format_duration(self._timeout)
        message = f"Evicted after {waited} because gang {roll.key} {why}; it will start afresh"
        running = [pod for pod in roll.present if pod.uid in roll.placed]
        await for_each(running, lambda pod: self._extender.evict(pod, "gang", message))


def _never_whole(roll: GangMembers) -> bool:
    """A member that is older than the gang's start is no replacement."""
    began = min((pod.bound_at for pod in roll.present if pod.size and pod.bound_at), default=0.0)
    older = sum(pod.created <= began for pod in roll.waiting)
    return only_leader_runs(roll) or older > len(roll.waiting) - roll.short
