"""Reads the sizes of coscheduling's PodGroups.

Only those of waiting gangs are read, and ever less often. So a cluster without that resource, or
without the right to read it, pays nothing until a pod names one.
"""

from dataclasses import dataclass

from extender.core.membership import Gang
from extender.kube.gang_sizes import read_gang_size
from extender.records.gangs import COSCHEDULING
from extender.runtime.loops import for_each
from extender.scheduler.context import Context

_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0


@dataclass(slots=True)
class _Reading:
    first: float
    due: float
    answer: int | str | None = None


class PodGroups:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._readings: dict[str, _Reading] = {}
        extender.every(_SHORTEST_PAUSE, self._read_due, on_change=0.05)

    def size(self, gang: str) -> int | str | None:
        """The size, or why there is none. None until the PodGroup has been read."""
        if gang not in self._readings:
            now = self._extender.clock()
            self._readings[gang] = _Reading(now, now)
            self._extender.signal()
        return self._readings[gang].answer

    def forget(self, gang: str) -> None:
        self._readings.pop(gang, None)

    async def _read_due(self) -> None:
        now = self._extender.clock()
        await for_each([each for each in self._readings.items() if each[1].due <= now], self._read)

    async def _read(self, entry: tuple[str, _Reading]) -> None:
        gang, reading = entry
        before, now = reading.answer, self._extender.clock()
        reading.due = now + min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (now - reading.first) / 4))
        reading.answer = await read_gang_size(self._extender.api, Gang(gang, None, COSCHEDULING))
        if reading.answer != before:
            self._extender.signal()
