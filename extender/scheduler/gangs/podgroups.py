"""Reads the sizes of coscheduling's PodGroups.

Only those of waiting gangs are read, and ever less often. So a cluster without that resource, or
without the right to read it, pays nothing until a pod names one.
"""

from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from extender.kube.errors import ApiError
from extender.records.gangs import SIZE
from extender.runtime.loops import for_each
from extender.scheduler.state import Context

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
        namespace, name = (quote(part, safe="") for part in gang.split("/", 1))
        path = f"/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{namespace}/podgroups/{name}"
        try:
            group = await self._extender.api.call("GET", path)
            least = (group.get("spec") or {}).get("minMember")
            reading.answer = max(1, least) if isinstance(least, int) else 1
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                reading.answer = f"has no PodGroup; create it, or put {SIZE} on the pods"
            elif error.status == HTTPStatus.FORBIDDEN:
                reading.answer = (
                    "has a PodGroup that fabricfit may not read; let it get "
                    f"podgroups.scheduling.x-k8s.io, or put {SIZE} on the pods"
                )
            else:
                raise
        if reading.answer != before:
            self._extender.signal()
