"""Learns how much longer a pod is likely to run, from the pods that came before it.

Each group of pods (one namespace, controller kind and size) has a life table: of the pods that
reached an age, how many ended there. Pods that still run count as having got this far, or the
table would know only the short ones. Where a group has few pods it leans on the table of its size,
and that on a heavy-tailed prior, under which the older pod is expected to last longer.
"""

from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from math import log2

from extender.core.pod import Workload

Curve = tuple[float, ...]
"""The chance that something has ended, in each of the coming PERIODS."""

Group = tuple[str, str, int]

_PERIOD_ENDS = tuple(120.0 * 2**index for index in range(16))  # From two minutes to six weeks.
PERIODS = tuple(zip((0.0, *_PERIOD_ENDS), _PERIOD_ENDS, strict=False))
ENDED: Curve = (1.0,) * len(PERIODS)
ENDLESS: Curve = (0.0,) * len(PERIODS)

BANDS = 44
_BAND_STARTS = (0.0, *(10 * 2 ** (index / 2) for index in range(BANDS - 1)))
_BAND_REACHED = [
    [min(BANDS, max(band, round(2 * log2((age + end / 2**0.5) / 10)) + 1)) for end in _PERIOD_ENDS]
    for band, age in enumerate(_BAND_STARTS)
]
"""For a pod in each age band, the band that it will be entering by the middle of each period."""

_WORKDAY = 8 * 3600.0
_PRIOR = tuple(
    0.03 if start < 50 else min(0.5, 0.17 * max(1.0, start / _WORKDAY) ** 0.3)
    for start in _BAND_STARTS
)
"""The share of pods that end in each band. It rises, or a pod some days old would look immortal."""

# How many pods' worth of evidence the table leaned on is given. Few pods get very old, so a size's
# own count of them is mostly chance.
_SIZE_LEANS, _GROUP_LEANS = 100.0, 5.0
_SUREST = 0.95  # No band is certain death, so that a pod may outlive all before it.
_NEWS = 0.1  # A table is worked out again once this share of its pods is new.
_MEMORY = 4096  # At this many pods the counts are halved, so that old habits fade.
MOST_GROUPS = 1024


def group_of(workload: Workload) -> Group:
    return workload.tenant, workload.kind, workload.size


def band_of(age: float) -> int:
    return max(0, bisect_right(_BAND_STARTS, age) - 1)


def ending_in(seconds: float) -> Curve:
    """The curve of something that ends at a known time."""
    period = bisect_right(_PERIOD_ENDS, seconds)
    if period == len(PERIODS):
        return ENDLESS
    start, end = PERIODS[period]
    return (*ENDLESS[:period], min(1.0, (end - seconds) / (end - start)), *ENDED[period + 1 :])


class _Forecast:
    """What follows from the share of pods that end in each age band."""

    def __init__(self, hazards: Sequence[float]) -> None:
        self.hazards = hazards
        self._surviving = [1.0]
        for hazard in hazards:
            self._surviving.append(self._surviving[-1] * (1 - hazard))
        self._curves: dict[int, Curve] = {}

    def curve(self, band: int) -> Curve:
        if band not in self._curves:
            surviving, alive = self._surviving, self._surviving[band]
            self._curves[band] = tuple([1 - surviving[b] / alive for b in _BAND_REACHED[band]])
        return self._curves[band]


class _Table:
    """How many pods ended in each age band."""

    def __init__(self) -> None:
        self.ended = [0.0] * BANDS
        self.forecast: _Forecast | None = None
        self._pods = self._news = 0.0

    def add(self, band: int) -> None:
        self.ended[band] += 1
        self._pods += 1
        self._news += 1
        if self._news > _NEWS * self._pods:
            self.forecast = None
        if self._pods >= _MEMORY:
            self.ended = [count / 2 for count in self.ended]
            self._pods /= 2

    def work_out(
        self, running: Mapping[int, int], prior: Sequence[float], pods: float
    ) -> _Forecast:
        """The prior counts for this many pods."""
        hazards, reached = [0.0] * BANDS, pods
        for band in reversed(range(BANDS)):
            ended, inside = self.ended[band], running.get(band, 0)
            reached += ended + inside
            hazard = (ended + pods * prior[band]) / (reached - inside / 2)
            hazards[band] = hazard if hazard < _SUREST else _SUREST
        self.forecast, self._news = _Forecast(hazards), 0.0
        return self.forecast


Running = Mapping[Group | int, Mapping[int, int]]
"""For each group, and for each size, how many running pods are in each age band."""

_NO_HISTORY = _Forecast(_PRIOR)


class Lifetimes:
    def __init__(self) -> None:
        self._sizes: defaultdict[int, _Table] = defaultdict(_Table)
        self._groups: OrderedDict[Group, _Table] = OrderedDict()  # Least lately heard of first.
        self._running: Running = {}

    def learn(self, workload: Workload, lifetime: float) -> None:
        group, band = group_of(workload), band_of(lifetime)
        self._sizes[workload.size].add(band)
        self._table(group).add(band)
        self._groups.move_to_end(group)

    def count_running(self, running: Running) -> None:
        self._running = running
        for table in (*self._sizes.values(), *self._groups.values()):
            table.forecast = None

    def curve(self, workload: Workload, age: float) -> Curve:
        """A declared duration is believed until the pod outlives it."""
        if workload.duration is not None and age <= workload.duration:
            curve = ending_in(workload.duration - age)
        else:
            curve = self._forecast(workload).curve(band_of(age))
        if workload.limit is not None:
            return tuple(map(max, curve, ending_in(workload.limit - age)))
        return curve

    def _forecast(self, workload: Workload) -> _Forecast:
        group = group_of(workload)
        table = self._groups.get(group)
        if table and table.forecast:
            return table.forecast
        if (peers := self._sizes.get(workload.size)) is None:
            return _NO_HISTORY
        running = self._running.get(workload.size, {})
        of_size = peers.forecast or peers.work_out(running, _PRIOR, _SIZE_LEANS)
        # A group that is only asked about displaces none that has been learned.
        if table is None and (group not in self._running or len(self._groups) >= MOST_GROUPS):
            return of_size
        running = self._running.get(group, {})
        return self._table(group).work_out(running, of_size.hazards, _GROUP_LEANS)

    def _table(self, group: Group) -> _Table:
        if group not in self._groups:
            if len(self._groups) >= MOST_GROUPS:
                self._groups.popitem(last=False)
            self._groups[group] = _Table()
        return self._groups[group]
