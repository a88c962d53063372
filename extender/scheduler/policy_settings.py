"""The settings of making room, and of gangs."""

from pydantic import Field, field_validator

from extender.core.policies.handle import Options
from extender.records.gangs import check_gang_by, read_gang_by_list
from extender.runtime.settings import Names, Seconds, Section

_DEFAULT = Options()


class RoomSettings(Section):
    preemption: bool = _DEFAULT.preemption
    """Evict pods of lower priority for a gang, or when enough GPUs are free but not as one set."""
    look_ahead: bool = _DEFAULT.look_ahead
    """Keep small pods off a set that a waiting larger pod or gang is about to get."""
    patience: Seconds = _DEFAULT.patience
    """How long a draining set or a terminating pod counts as room on its way."""
    starvation_after: Seconds = _DEFAULT.starvation_after
    """How long a pod of several GPUs, or a gang, waits before sets are held for it to drain."""
    starvation_hold: Seconds = _DEFAULT.starvation_hold
    """How long those sets are held. It then waits `starvation_after` for others."""
    starvation_share: float = Field(default=_DEFAULT.starvation_share, ge=0, le=1)
    """The share of the GPUs that may be held so, though always for one pod or gang. 0 is off."""
    defrag: bool = _DEFAULT.defrag
    """Move movable pods for waiting ones, within the default limits of `fabricfit defrag`."""


class GangSettings(Section):
    enabled: bool = True
    """Start each gang all together or not at all. If off, its members are placed one by one."""
    infer: tuple[str, ...] = ()
    """The kinds of `fabricfit.io/gang-by` that apply to pods with no such annotation."""
    topology_labels: Names = ()
    """Node labels above the domain, nearest first. A gang that spans domains takes the fewest."""
    max_size: int = Field(default=_DEFAULT.max_size, ge=1)
    """The most pods in one gang. A larger gang is refused, and told so."""
    hold_timeout: Seconds = _DEFAULT.hold_timeout
    """How long a gang's sets are held for it to bind, before it is planned afresh."""
    leader_wait: Seconds = _DEFAULT.leader_wait
    """How long a leader waits for its workers to be created, before it starts ahead of them."""
    worker_timeout: Seconds = _DEFAULT.worker_timeout
    """How long sets are held for workers that are created only once their leader runs."""
    replacement_timeout: Seconds = _DEFAULT.replacement_timeout
    """How long the set of a member that failed or was deleted is held for its replacement."""
    evict_stuck: bool = _DEFAULT.evict_stuck
    """Evict a gang that could start only in part, or that is deadlocked with another."""
    stuck_timeout: Seconds = _DEFAULT.stuck_timeout
    """How long such a gang may wait first."""

    @field_validator("infer", mode="before")
    @classmethod
    def _are_kinds(cls, kinds: object) -> object:
        if isinstance(kinds, str):
            return read_gang_by_list(kinds)
        if isinstance(kinds, list | tuple):
            return [check_gang_by(str(kind)) for kind in kinds]
        return kinds
