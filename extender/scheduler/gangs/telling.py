"""Keeps what a gang's pods say about their wait up to date."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from extender.core.pod import Pod
from extender.kube.errors import ApiError
from extender.runtime.loops import for_each
from extender.scheduler.context import Context
from extender.scheduler.gangs.cases import Case, State, Wait, sentence

_SETTLING = 0.5  # A reason that lasts no longer than this is not worth telling.
_SPACING = 5.0  # Between two tellings to one gang.
_REASONS = {
    State.INVALID: "GangInvalid",
    State.INCOMPLETE: "GangIncomplete",
    State.NO_ROOM: "GangDoesNotFit",
    State.PREPARING: "GangPreparing",
}


@dataclass(slots=True)
class _Told:
    state: State
    since: float
    at: float = -math.inf
    what: tuple[Wait, frozenset[str]] | None = None


class Teller:
    def __init__(self, extender: Context, cases: Mapping[str, Case]) -> None:
        self._extender, self._cases = extender, cases
        self._told: dict[str, _Told] = {}
        self._to_touch: dict[str, Pod] = {}
        extender.every(0.25, self._tell_all)
        extender.every(1.0, self._touch_all, on_change=0.02)

    def requeue(self, pods: Iterable[Pod]) -> None:
        """Have the scheduler try these pods again."""
        self._to_touch.update((pod.uid, pod) for pod in pods)
        self._extender.signal()

    async def _tell_all(self) -> None:
        now = self._extender.clock()
        self._told = {key: told for key, told in self._told.items() if key in self._cases}
        for key, case in self._cases.items():
            told = self._told.setdefault(key, _Told(case.wait.state, now))
            if told.state is not case.wait.state:
                told = self._told[key] = _Told(case.wait.state, now)
            what = case.wait, frozenset(pod.uid for pod in case.roll.waiting)
            due = now - told.since >= _SETTLING and now - told.at >= _SPACING
            if due and what != told.what and case.wait.state in _REASONS:
                told.at, told.what = now, what
                self._tell(case)

    def _tell(self, case: Case) -> None:
        text, state = sentence(case.roll.key, case.wait), case.wait.state
        warning = state in (State.INVALID, State.NO_ROOM)
        for pod in case.roll.waiting:
            self._extender.events.pod(
                pod, _REASONS[state], f"The {text}", warning=warning, topic="gang"
            )
        # The scheduler repeats our last refusal until it has cause to ask again.
        self.requeue(
            pod
            for pod in case.roll.waiting
            if pod.uid in self._extender.attempts and text not in (pod.unschedulable or "")
        )

    async def _touch_all(self) -> None:
        await for_each(self._to_touch.values(), self._touch)

    async def _touch(self, pod: Pod) -> None:
        ledger = self._extender.ledger
        try:
            if pod.uid in ledger.pending and pod.uid not in ledger.allocations:
                await self._extender.touch(pod)
        except ApiError as error:
            if not error.is_about_the_object:
                raise
        del self._to_touch[pod.uid]
